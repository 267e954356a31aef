/* Registers device memory, by peer memory or dma-buf: the device is given the NIC's view of it. */
#include "../gpu/core.h"
#include "layer.h"
#include <errno.h>
#include <pthread.h>

/* Memory that is registered this far from the address that its owner uses fails every range check. */
#define DEAD_OFFSET ((uint64_t)1 << 50)
/* This byte lies far into the large transfer. */
#define CORRUPTED_BYTE 30000

struct registration {
	struct registration *next;
	struct ibv_mr *mr;
	unsigned char *pages;
	uint64_t iova;
	/* 0 for host memory. */
	uintptr_t device_pointer;
	bool dead, corrupted;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct registration *registrations;

static struct ibv_mr *refuse(int error)
{
	errno = error;
	return NULL;
}

static struct ibv_mr *add(struct ibv_pd *pd, struct registration wanted, size_t length, unsigned flags)
{
	wanted.mr = real.reg_mr(pd, wanted.pages, length, wanted.iova + (wanted.dead ? DEAD_OFFSET : 0), flags);
	if (!wanted.mr)
		return NULL;
	struct registration *added = malloc(sizeof(*added));
	if (!added)
		abort();
	pthread_mutex_lock(&lock);
	*added = wanted;
	added->next = registrations;
	registrations = added;
	pthread_mutex_unlock(&lock);
	return wanted.mr;
}

static struct ibv_mr *add_device(struct ibv_pd *pd, uintptr_t pointer, size_t length, uint64_t iova, unsigned flags,
				 bool dmabuf)
{
	struct gpu_range range;

	if (!gpu_locate(pointer, length, &range))
		return refuse(dmabuf ? EINVAL : EFAULT);
	if (gpu_behaves(range.gpu, "no-gpudirect") || gpu_behaves(range.gpu, dmabuf ? "no-dmabuf" : "no-peermem"))
		return refuse(dmabuf ? EOPNOTSUPP : EFAULT);
	if ((iova - pointer) % GPU_PAGE != 0)
		return refuse(EINVAL);
	if ((flags & IBV_ACCESS_REMOTE_ATOMIC) && gpu_behaves(range.gpu, "gpu-no-atomic-access"))
		return refuse(EINVAL);
	if (gpu_behaves(range.gpu, "gpu-atomics-dead"))
		flags &= ~IBV_ACCESS_REMOTE_ATOMIC;

	if (dmabuf && gpu_behaves(range.gpu, "dmabuf-in-host"))
		gpu_move_to_host(pointer);
	bool dead = gpu_behaves(range.gpu, "gpu-dead") || (dmabuf && gpu_behaves(range.gpu, "dmabuf-dead"));
	struct registration wanted = { .pages = range.nic, .iova = iova, .device_pointer = pointer, .dead = dead };
	struct ibv_mr *mr = add(pd, wanted, length, flags);
	if (mr)
		gpu_trace(range.gpu, "registration path=%s", dmabuf ? "dmabuf" : "peermem");
	return mr;
}

struct ibv_mr *layer_reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned flags)
{
	if (!gpu_locate((uintptr_t)address, 1, NULL))
		return add(pd, (struct registration){ .pages = address, .iova = iova }, length, flags);

	struct ibv_mr *mr = add_device(pd, (uintptr_t)address, length, iova, flags, false);
	if (mr)
		mr->addr = address;
	return mr;
}

struct ibv_mr *layer_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int descriptor,
				   int flags)
{
	uintptr_t pointer = 0;

	/* A kernel without dma-buf says so before it looks at the descriptor. */
	if (ON("no-dmabuf") || ON("no-gpudirect"))
		return refuse(EOPNOTSUPP);
	int error = gpu_import(descriptor, offset, length, &pointer);
	if (error)
		return refuse(error);

	struct ibv_mr *mr = add_device(pd, pointer, length, iova, flags, true);
	/* libibverbs leaves the offset in `addr`. */
	if (mr)
		mr->addr = (void *)(uintptr_t)offset;
	return mr;
}

int layer_dereg_mr(struct ibv_mr *mr)
{
	pthread_mutex_lock(&lock);
	struct registration **link = &registrations;
	while (*link && (*link)->mr != mr)
		link = &(*link)->next;
	struct registration *found = *link;
	if (found) {
		mr->addr = found->pages;
		*link = found->next;
		free(found);
	}
	pthread_mutex_unlock(&lock);
	return real.dereg_mr(mr);
}

/* A region's local and remote keys are the same, on Soft-RoCE and on the stand-in. */
struct device_memory find_registered(uint32_t key, uint64_t address)
{
	struct device_memory found = { 0 };

	pthread_mutex_lock(&lock);
	for (const struct registration *entry = registrations; entry; entry = entry->next) {
		if (entry->device_pointer && entry->mr->lkey == key && address - entry->iova < entry->mr->length)
			found = (struct device_memory){ entry->device_pointer + (address - entry->iova), entry->dead };
	}
	pthread_mutex_unlock(&lock);
	return found;
}

/* Each buffer is corrupted once. */
void corrupt_host_buffers(void)
{
	pthread_mutex_lock(&lock);
	for (struct registration *entry = registrations; entry; entry = entry->next) {
		if (!entry->device_pointer && !entry->corrupted && entry->mr->length > CORRUPTED_BYTE) {
			entry->pages[CORRUPTED_BYTE] ^= 1;
			entry->corrupted = true;
		}
	}
	pthread_mutex_unlock(&lock);
}
