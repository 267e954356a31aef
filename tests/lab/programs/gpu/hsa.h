/* What the HIP stand-in takes from the HSA one beneath it. */
#pragma once
#include "core.h"

/* Initialises the runtime once, and returns the GPUs that it shows. */
const struct gpu_list *lab_hsa_gpus(void);
