/* Protection domains and memory regions. The GPUs' memory is registered through `layer/`, as on Soft-RoCE. */
#include "stand-in.h"
#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define PAGE 4096

static uint64_t locked;

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = malloc(sizeof(*pd));

	if (pd)
		*pd = (struct ibv_pd){ .context = context, .handle = new_number() };
	return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	free(pd);
	return 0;
}

static uint64_t pinned_by(const struct region *range)
{
	return (range->address % PAGE + range->length + PAGE - 1) / PAGE * PAGE;
}

/* Counts a region against the memlock limit, from which root is exempt. Returns 0 or an errno. */
static int pin(const struct region *range)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || geteuid() == 0)
		limit.rlim_cur = RLIM_INFINITY;
	if (__atomic_add_fetch(&locked, pinned_by(range), __ATOMIC_SEQ_CST) <= limit.rlim_cur)
		return 0;
	__atomic_sub_fetch(&locked, pinned_by(range), __ATOMIC_SEQ_CST);
	return limit.rlim_cur ? ENOMEM : EPERM;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
	struct region wanted = { true, pd->handle, (uintptr_t)address, iova, length, access };
	bool lacks_local_write = (access & IBV_ACCESS_REMOTE_WRITE) && !(access & IBV_ACCESS_LOCAL_WRITE);
	struct port port = own_port(pd->context, 1);
	bool is_refused = (access & IBV_ACCESS_REMOTE_ATOMIC) && port_number(&port, "cable/no_atomic_access", 0);

	errno = lacks_local_write || is_refused ? EINVAL : pin(&wanted);
	if (errno)
		return NULL;
	struct ibv_mr *mr = malloc(sizeof(*mr));
	if (!mr)
		abort();
	uint32_t key = new_number();
	*region(key) = wanted;
	*mr = (struct ibv_mr){
		.context = pd->context, .pd = pd, .addr = address, .length = length, .lkey = key, .rkey = key
	};
	return mr;
}

// cppcheck-suppress constParameter ; the signature is libibverbs'
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int file, int access)
{
	(void)pd, (void)offset, (void)length, (void)iova, (void)file, (void)access;
	errno = EOPNOTSUPP;
	return NULL;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	region(mr->lkey)->is_registered = false;
	__atomic_sub_fetch(&locked, pinned_by(region(mr->lkey)), __ATOMIC_SEQ_CST);
	free(mr);
	return 0;
}
