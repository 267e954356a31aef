/* libcuda.so.1: the part of the CUDA driver API that a GPUDirect check needs. */
#include "core.h"
#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ERRORS(X)                \
	X(INVALID_VALUE, 1)      \
	X(OUT_OF_MEMORY, 2)      \
	X(NOT_INITIALIZED, 3)    \
	X(DEVICE_UNAVAILABLE, 46) \
	X(NO_DEVICE, 100)        \
	X(INVALID_DEVICE, 101)   \
	X(INVALID_CONTEXT, 201)  \
	X(CONTEXT_IS_DESTROYED, 709) \
	X(NOT_SUPPORTED, 801)    \
	X(SYSTEM_NOT_READY, 802)
#define NUMBER(name, number) name = number,
#define NAME(name, number) [name] = "CUDA_ERROR_" #name,

typedef enum { SUCCESS, ERRORS(NUMBER) } CUresult;
typedef unsigned long long CUdeviceptr;

enum {
	INTEGRATED = 18,
	COMPUTE_MODE = 20,
	CAPABILITY_MAJOR = 75,
	CAPABILITY_MINOR = 76,
	RDMA_WITH_VMM_SUPPORTED = 110,
	RDMA_SUPPORTED = 116,
	RDMA_FLUSH_OPTIONS = 117,
	RDMA_WRITES_ORDERING = 118,
	DMA_BUF_SUPPORTED = 124,
};
enum { POINTER_SYNC_MEMOPS = 6, HANDLE_DMA_BUF = 1, MAPPING_PCIE = 1 };

struct context {
	struct gpu *gpu;
	int holders;
};

static struct gpu_list visible;
static bool ready;
static struct context contexts[MAX_GPUS];
static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
static __thread struct context *current;

#define TRY(check)                         \
	do {                               \
		CUresult result = (check); \
		if (result != SUCCESS)     \
			return result;     \
	} while (0)

static CUresult initialised(void)
{
	return __atomic_load_n(&ready, __ATOMIC_SEQ_CST) ? SUCCESS : NOT_INITIALIZED;
}

static CUresult known(int device)
{
	TRY(initialised());
	return device >= 0 && device < visible.count ? SUCCESS : INVALID_DEVICE;
}

static CUresult in_context(void)
{
	TRY(initialised());
	if (!current)
		return INVALID_CONTEXT;
	return __atomic_load_n(&current->gpu->has_context, __ATOMIC_SEQ_CST) ? SUCCESS : CONTEXT_IS_DESTROYED;
}

static CUresult valid(bool holds)
{
	return holds ? SUCCESS : INVALID_VALUE;
}

static void discover(void)
{
	const char *order = getenv("CUDA_DEVICE_ORDER");

	gpu_discover(&visible, "/dev/nvidiactl", order && strcmp(order, "PCI_BUS_ID") == 0);
	gpu_apply_mask(&visible, getenv("CUDA_VISIBLE_DEVICES"));
	for (int i = 0; i < visible.count; i++)
		contexts[i].gpu = visible.gpus[i];
	__atomic_store_n(&ready, visible.count > 0, __ATOMIC_SEQ_CST);
}

CUresult cuInit(unsigned flags)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	TRY(valid(flags == 0));
	if (gpu_behaves(NULL, "gpu-not-ready"))
		return SYSTEM_NOT_READY;
	pthread_once(&once, discover);
	return visible.count > 0 ? SUCCESS : NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version)
{
	TRY(valid(version));
	*version = 12080;
	return SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
	TRY(initialised());
	TRY(valid(count));
	*count = visible.count;
	return SUCCESS;
}

CUresult cuDeviceGet(int *device, int ordinal)
{
	TRY(known(ordinal));
	TRY(valid(device));
	*device = ordinal;
	return SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *text, int room, int device)
{
	TRY(known(device));
	TRY(valid(text && room > 0));
	snprintf(text, room, "%s", visible.gpus[device]->address);
	for (; *text; text++)
		*text = toupper(*text);
	return SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, int device)
{
	TRY(known(device));
	TRY(valid(value));
	switch (attribute) {
	case COMPUTE_MODE:
		*value = gpu_compute_mode(visible.gpus[device]);
		return SUCCESS;
	case CAPABILITY_MAJOR:
		*value = 9;
		return SUCCESS;
	case RDMA_WITH_VMM_SUPPORTED:
	case RDMA_SUPPORTED:
	case RDMA_FLUSH_OPTIONS:
	case DMA_BUF_SUPPORTED:
		*value = 1;
		return SUCCESS;
	case INTEGRATED:
	case CAPABILITY_MINOR:
	case RDMA_WRITES_ORDERING:
		*value = 0;
		return SUCCESS;
	default:
		return INVALID_VALUE;
	}
}

CUresult cuDevicePrimaryCtxRetain(struct context **context, int device)
{
	TRY(known(device));
	TRY(valid(context));
	/* This call is outside the lock, so that one GPU's hang holds up no other. */
	if (!gpu_make_context(contexts[device].gpu))
		return DEVICE_UNAVAILABLE;
	pthread_mutex_lock(&contexts_lock);
	/* The context is made again, since its last holder may have released it meanwhile. */
	bool made = gpu_make_context(contexts[device].gpu);
	contexts[device].holders += made;
	pthread_mutex_unlock(&contexts_lock);
	*context = &contexts[device];
	return made ? SUCCESS : DEVICE_UNAVAILABLE;
}

CUresult cuDevicePrimaryCtxRelease_v2(int device)
{
	TRY(known(device));
	pthread_mutex_lock(&contexts_lock);
	bool held = contexts[device].holders > 0;
	if (held && --contexts[device].holders == 0)
		gpu_drop_context(contexts[device].gpu);
	pthread_mutex_unlock(&contexts_lock);
	return held ? SUCCESS : INVALID_CONTEXT;
}

CUresult cuCtxSetCurrent(struct context *context)
{
	TRY(initialised());
	if (context && (uintptr_t)context - (uintptr_t)contexts >= visible.count * sizeof(*contexts))
		return INVALID_CONTEXT;
	current = context;
	return SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
	return in_context();
}

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t size)
{
	TRY(in_context());
	TRY(valid(pointer && size > 0));
	*pointer = gpu_allocate(current->gpu, size);
	return *pointer ? SUCCESS : OUT_OF_MEMORY;
}

CUresult cuMemFree_v2(CUdeviceptr pointer)
{
	TRY(in_context());
	return valid(pointer == 0 || gpu_free(pointer));
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size)
{
	TRY(in_context());
	return valid(size == 0 || (from && gpu_store(to, from, size)));
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size)
{
	TRY(in_context());
	return valid(size == 0 || (to && gpu_load(to, from, size)));
}

CUresult cuPointerSetAttribute(const void *value, int attribute, CUdeviceptr pointer)
{
	TRY(initialised());
	return valid(value && attribute == POINTER_SYNC_MEMOPS && gpu_locate(pointer, 1, NULL));
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr pointer, size_t size, int type,
				       unsigned long long flags)
{
	TRY(in_context());
	TRY(valid(handle && type == HANDLE_DMA_BUF && flags <= MAPPING_PCIE));
	TRY(valid(size > 0 && pointer % GPU_PAGE == 0 && size % GPU_PAGE == 0 && gpu_locate(pointer, size, NULL)));
	/* This GPU has no other link to prefer PCIe to. */
	if (flags == MAPPING_PCIE)
		return NOT_SUPPORTED;
	int descriptor = gpu_export(pointer, size, 0);
	if (descriptor < 0)
		return OUT_OF_MEMORY;
	*(int *)handle = descriptor;
	return SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
	static const char *const names[] = { [SUCCESS] = "CUDA_SUCCESS", ERRORS(NAME) };

	TRY(valid(name));
	*name = error < sizeof(names) / sizeof(*names) ? names[error] : NULL;
	return valid(*name);
}
