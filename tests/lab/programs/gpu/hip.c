/* libamdhip64.so.6: the part of HIP that a GPUDirect check needs. As in the real one, any call
 * initialises the runtime, and each thread starts on device 0. */
#include "hsa.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define ERRORS(X)                     \
	X(InvalidValue, 1)            \
	X(OutOfMemory, 2)             \
	X(InvalidMemcpyDirection, 21) \
	X(NoDevice, 100)              \
	X(InvalidDevice, 101)         \
	X(ContextAlreadyInUse, 216)
#define NUMBER(name, number) name = number,
#define NAME(name, number) [name] = "hipError" #name,

typedef enum { Success, ERRORS(NUMBER) } hipError_t;

enum { COMPUTE_MODE = 6, INTEGRATED = 16 };
enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2, BY_POINTERS = 4 };

static struct gpu_list visible;
static __thread int current;

#define TRY(check)                           \
	do {                                 \
		hipError_t result = (check); \
		if (result != Success)       \
			return result;       \
	} while (0)

/* HIP's mask counts within what ROCR_VISIBLE_DEVICES has left, and CUDA's stands in for it. */
static void discover(void)
{
	const char *mask = getenv("HIP_VISIBLE_DEVICES");

	if (!mask || !*mask)
		mask = getenv("CUDA_VISIBLE_DEVICES");
	visible = *lab_hsa_gpus();
	gpu_apply_mask(&visible, mask && *mask ? mask : NULL);
}

static hipError_t initialise(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, discover);
	return visible.count > 0 ? Success : NoDevice;
}

static hipError_t known(int device)
{
	TRY(initialise());
	return device >= 0 && device < visible.count ? Success : InvalidDevice;
}

static hipError_t use(int device)
{
	TRY(known(device));
	return gpu_make_context(visible.gpus[device]) ? Success : ContextAlreadyInUse;
}

static hipError_t valid(bool holds)
{
	return holds ? Success : InvalidValue;
}

hipError_t hipInit(unsigned flags)
{
	TRY(initialise());
	return valid(flags == 0);
}

hipError_t hipGetDeviceCount(int *count)
{
	TRY(valid(count));
	hipError_t status = initialise();
	*count = visible.count;
	return status;
}

hipError_t hipSetDevice(int device)
{
	TRY(use(device));
	current = device;
	return Success;
}

hipError_t hipDeviceGetPCIBusId(char *text, int room, int device)
{
	TRY(known(device));
	TRY(valid(text && room > 0));
	return valid(snprintf(text, room, "%s", visible.gpus[device]->address) < room);
}

hipError_t hipDeviceGetAttribute(int *value, int attribute, int device)
{
	TRY(known(device));
	TRY(valid(value && (attribute == COMPUTE_MODE || attribute == INTEGRATED)));
	*value = attribute == COMPUTE_MODE ? gpu_compute_mode(visible.gpus[device]) : 0;
	return Success;
}

hipError_t hipMalloc(void **pointer, size_t size)
{
	TRY(use(current));
	TRY(valid(pointer));
	*pointer = size > 0 ? (void *)gpu_allocate(visible.gpus[current], size) : NULL;
	return *pointer || size == 0 ? Success : OutOfMemory;
}

hipError_t hipFree(void *pointer)
{
	TRY(initialise());
	return valid(!pointer || gpu_free((uintptr_t)pointer));
}

hipError_t hipMemcpy(void *to, const void *from, size_t size, int kind)
{
	TRY(use(current));
	if (size == 0)
		return Success;
	TRY(valid(to && from));
	if (kind == BY_POINTERS)
		kind = gpu_locate((uintptr_t)to, 1, NULL) ? HOST_TO_DEVICE : DEVICE_TO_HOST;
	if (kind == HOST_TO_DEVICE)
		return valid(gpu_store((uintptr_t)to, from, size));
	if (kind == DEVICE_TO_HOST)
		return valid(gpu_load(to, (uintptr_t)from, size));
	return InvalidMemcpyDirection;
}

hipError_t hipDeviceSynchronize(void)
{
	return use(current);
}

const char *hipGetErrorName(hipError_t error)
{
	static const char *const names[] = { [Success] = "hipSuccess", ERRORS(NAME) };

	return error < sizeof(names) / sizeof(*names) && names[error] ? names[error] : "hipErrorUnknown";
}
