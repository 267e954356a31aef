/* Which GPUs a process sees, in what order, and whether it may use them. */
#include "core.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

/* This file has a line for each GPU: its PCI address and its device file. */
#define INVENTORY "/run/lab-gpus/inventory"
#define EXCLUSIVE_PROCESS 3

static struct gpu gpus[MAX_GPUS];

void gpu_discover(struct gpu_list *list, const char *control_file, bool pci_order)
{
	struct gpu_list found = { 0 };
	char file[64];

	gpu_maybe_fail(NULL);
	list->count = 0;
	/* The control file stays open for the life of the process, as the GPUs' files are. */
	if (open(control_file, O_RDWR | O_CLOEXEC) < 0)
		return;
	FILE *inventory = fopen(INVENTORY, "re");
	if (!inventory)
		return;
	for (int rail = 0; rail < MAX_GPUS && fscanf(inventory, "%15s %63s", gpus[rail].address, file) == 2; rail++) {
		gpus[rail].rail = rail;
		gpus[rail].descriptor = open(file, O_RDWR | O_CLOEXEC);
		if (gpus[rail].descriptor >= 0)
			found.gpus[found.count++] = &gpus[rail];
	}
	fclose(inventory);
	for (int i = 0; i < found.count; i++)
		list->gpus[list->count++] = found.gpus[pci_order ? i : found.count - 1 - i];
}

/* The first entry that names no GPU ends the list. */
void gpu_apply_mask(struct gpu_list *list, const char *mask)
{
	struct gpu_list rest = *list;

	if (!mask)
		return;
	list->count = 0;
	for (;;) {
		char *end;
		long index = strtol(mask, &end, 10);

		if (end == mask || index < 0 || index >= rest.count || !rest.gpus[index])
			break;
		list->gpus[list->count++] = rest.gpus[index];
		rest.gpus[index] = NULL;
		mask = end + (*end == ',');
	}
	for (int i = 0; i < rest.count; i++) {
		if (rest.gpus[i])
			close(rest.gpus[i]->descriptor);
	}
}

int gpu_compute_mode(const struct gpu *gpu)
{
	return gpu_behaves(gpu, "gpu-exclusive") ? EXCLUSIVE_PROCESS : 0;
}

bool gpu_make_context(struct gpu *gpu)
{
	if (__atomic_load_n(&gpu->has_context, __ATOMIC_SEQ_CST))
		return true;
	gpu_maybe_fail(gpu);
	if (gpu_behaves(gpu, "gpu-busy"))
		return false;
	if (gpu_compute_mode(gpu) == EXCLUSIVE_PROCESS && flock(gpu->descriptor, LOCK_EX | LOCK_NB) != 0)
		return false;
	if (!__atomic_exchange_n(&gpu->has_context, true, __ATOMIC_SEQ_CST))
		gpu_trace(gpu, "context");
	return true;
}

void gpu_drop_context(struct gpu *gpu)
{
	gpu_free_all(gpu);
	flock(gpu->descriptor, LOCK_UN);
	__atomic_store_n(&gpu->has_context, false, __ATOMIC_SEQ_CST);
}

const struct gpu *gpu_opened_as(int descriptor)
{
	for (int i = 0; i < MAX_GPUS; i++) {
		if (__atomic_load_n(&gpus[i].has_context, __ATOMIC_SEQ_CST) && gpus[i].descriptor == descriptor)
			return &gpus[i];
	}
	return NULL;
}
