/* The model of a GPU that the stand-in runtimes and the verbs layer share. Every call is thread-safe. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_GPUS 8
#define GPU_PAGE 4096

/* devices.c */

struct gpu {
	int rail;
	int descriptor;
	char address[16];
	bool has_context;
};

struct gpu_list {
	int count;
	struct gpu *gpus[MAX_GPUS];
};

/* Lists the GPUs whose files open, in reverse PCI order unless told otherwise. */
void gpu_discover(struct gpu_list *list, const char *control_file, bool pci_order);
/* Keeps the GPUs that a *_VISIBLE_DEVICES value names, in its order. NULL keeps all. */
void gpu_apply_mask(struct gpu_list *list, const char *mask);
/* Fails if the GPU is busy. */
bool gpu_make_context(struct gpu *gpu);
void gpu_drop_context(struct gpu *gpu);
int gpu_compute_mode(const struct gpu *gpu);
/* Finds the GPU, among those with a context, whose device file is open as this descriptor. */
const struct gpu *gpu_opened_as(int descriptor);

/* behaviours.c */

bool gpu_behaves(const struct gpu *gpu, const char *behaviour);
__attribute__((format(printf, 2, 3))) void gpu_trace(const struct gpu *gpu, const char *format, ...);
/* Crashes or hangs if asked to. With no GPU, only the whole node's behaviours count. */
void gpu_maybe_fail(const struct gpu *gpu);

/* memory.c */

struct gpu_range {
	struct gpu *gpu;
	/* The NIC reads and writes the range at this address. */
	void *nic;
};

/* Returns 0 if there is no room. */
uintptr_t gpu_allocate(struct gpu *gpu, size_t size);
bool gpu_free(uintptr_t pointer);
void gpu_free_all(const struct gpu *gpu);
/* These three fail unless the range lies within one allocation. */
bool gpu_locate(uintptr_t pointer, size_t size, struct gpu_range *range);
bool gpu_store(uintptr_t pointer, const void *from, size_t size);
bool gpu_load(void *to, uintptr_t pointer, size_t size);
/* Makes the NIC's writes to the allocation that holds `pointer` visible to the runtime's copy calls. */
void gpu_flush(uintptr_t pointer);
/* The allocation goes on working, and no longer counts as being in the GPU. */
void gpu_move_to_host(uintptr_t pointer);
size_t gpu_bytes_in_vram(const struct gpu *gpu);

/* dmabuf.c */

/* Returns a descriptor that holds the range at `offset`, or -1. */
int gpu_export(uintptr_t pointer, size_t size, uint64_t offset);
/* Finds the device pointer of a part of an export. Returns 0 or an errno. */
int gpu_import(int descriptor, uint64_t offset, size_t size, uintptr_t *pointer);
