/* libhsa-runtime64.so.1: AMD's lower runtime, which owns the devices and exports dma-bufs. */
#include "hsa.h"
#include <pthread.h>
#include <stdlib.h>

/* The real runtime exports the whole block that an allocation was cut from. */
#define OFFSET_IN_BLOCK 0x30000

typedef enum {
	SUCCESS = 0,
	INVALID_ARGUMENT = 0x1001,
	INVALID_ALLOCATION = 0x1003,
	OUT_OF_RESOURCES = 0x1008,
	NOT_INITIALIZED = 0x100b,
} hsa_status_t;

static struct gpu_list visible;
static bool ready;

static void discover(void)
{
	gpu_discover(&visible, "/dev/kfd", false);
	gpu_apply_mask(&visible, getenv("ROCR_VISIBLE_DEVICES"));
	__atomic_store_n(&ready, true, __ATOMIC_SEQ_CST);
}

const struct gpu_list *lab_hsa_gpus(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, discover);
	return &visible;
}

hsa_status_t hsa_amd_portable_export_dmabuf(const void *pointer, size_t size, int *descriptor, uint64_t *offset)
{
	if (!__atomic_load_n(&ready, __ATOMIC_SEQ_CST))
		return NOT_INITIALIZED;
	if (!pointer || size == 0 || !descriptor || !offset)
		return INVALID_ARGUMENT;
	if (!gpu_locate((uintptr_t)pointer, size, NULL))
		return INVALID_ALLOCATION;
	*offset = OFFSET_IN_BLOCK + (uintptr_t)pointer % GPU_PAGE;
	*descriptor = gpu_export((uintptr_t)pointer, size, *offset);
	return *descriptor < 0 ? OUT_OF_RESOURCES : SUCCESS;
}
