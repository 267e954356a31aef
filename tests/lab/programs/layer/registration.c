/* Registers device memory, by peer memory or dma-buf: the device is given the NIC's view of it. */
#include "../gpu/core.h"
#include "layer.h"
#include <errno.h>
#include <pthread.h>

/* Registered this far from where its owner believes, memory fails every range check. */
#define ASTRAY ((uint64_t)1 << 50)
/* Far into the large transfer. */
#define SPOILT_BYTE 30000

struct registration {
	struct registration *next;
	struct ibv_mr *mr;
	unsigned char *pages;
	uint64_t iova;
	/* 0 for host memory. */
	uintptr_t device_pointer;
	bool dead, spoilt;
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
	wanted.mr = real.reg_mr(pd, wanted.pages, length, wanted.iova + (wanted.dead ? ASTRAY : 0), flags);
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
	/* As libibverbs leaves it. */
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
struct device_place find_registered(uint32_t key, uint64_t address)
{
	struct device_place found = { 0 };

	pthread_mutex_lock(&lock);
	for (const struct registration *it = registrations; it; it = it->next) {
		if (it->device_pointer && it->mr->lkey == key && address - it->iova < it->mr->length)
			found = (struct device_place){ it->device_pointer + (address - it->iova), it->dead };
	}
	pthread_mutex_unlock(&lock);
	return found;
}

/* Each buffer is spoilt once. */
void spoil_host_buffers(void)
{
	pthread_mutex_lock(&lock);
	for (struct registration *it = registrations; it; it = it->next) {
		if (!it->device_pointer && !it->spoilt && it->mr->length > SPOILT_BYTE) {
			it->pages[SPOILT_BYTE] ^= 1;
			it->spoilt = true;
		}
	}
	pthread_mutex_unlock(&lock);
}
