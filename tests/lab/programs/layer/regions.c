/* The made-up provider's memory regions. The real one is given the NIC's view of GPU memory, and
 * addresses every region from zero. */
#include "../gpu/core.h"
#include "provider.h"
#include <string.h>

#define DMABUF (1ULL << 40)
/* A key is its region's address, with the node's number above it. So a key needs all 64 bits. */
#define NODE_SHIFT 56
#define MAX_REGION (1 << 20)

struct dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr;
};

struct region {
	struct fid_mr shown;
	struct region *next;
	struct fid_mr *real;
	uintptr_t start;
	size_t length;
	uint64_t access;
	void *nic;
	bool on_gpu, bound;
};

/* The domain's user makes one call at a time. */
static struct region *regions;
static struct fid *domain;
static struct fi_ops_mr *real_ops;

static int activate(struct region *region)
{
	uint64_t key = (uint64_t)node() << NODE_SHIFT | region->start;
	int status = real_ops->reg(domain, region->nic, region->length, region->access, 0, key, 0, &region->real, NULL);

	if (status == 0)
		region->shown.key = key;
	return status;
}

// cppcheck-suppress constParameter ; the signature is libfabric's
static int close_region(struct fid *fid)
{
	struct region **link = &regions;

	while (&(*link)->shown.fid != fid)
		link = &(*link)->next;
	struct region *region = *link;
	int status = region->real ? fi_close(&region->real->fid) : 0;
	*link = region->next;
	free(region);
	return status;
}

static int bind_region(struct fid *fid, struct fid *to, uint64_t flags)
{
	REQUIRE(persona->mr_mode & FI_MR_ENDPOINT, "no region is bound");
	REQUIRE(to->fclass == FI_CLASS_EP && !flags && endpoint_is_enabled(), "a region is bound to an enabled endpoint");
	((struct region *)fid)->bound = true;
	return 0;
}

static int control_region(struct fid *fid, int command, void *argument)
{
	struct region *region = (struct region *)fid;

	(void)argument;
	REQUIRE(command == FI_ENABLE && region->bound, "a region is bound, and then enabled");
	return activate(region);
}

static enum fi_hmem_iface gpus_interface(void)
{
	return access("/dev/kfd", F_OK) == 0 ? FI_HMEM_ROCR : FI_HMEM_CUDA;
}

static int locate(struct region *region, const struct fi_mr_attr *attr, bool by_dmabuf)
{
	struct gpu_range range;

	if (by_dmabuf) {
		const struct dmabuf *given = (const void *)attr->mr_iov;
		REQUIRE(persona->mr_mode & FI_MR_HMEM, "FI_MR_DMABUF is not used, since it would be ignored");
		int error = gpu_import(given->fd, given->offset, given->len, &region->start);
		if (error)
			return -error;
		REQUIRE(region->start == (uintptr_t)given->base_addr + given->offset, "a dma-buf's base is its first byte");
		region->length = given->len;
	} else {
		region->start = (uintptr_t)attr->mr_iov->iov_base;
		region->length = attr->mr_iov->iov_len;
	}
	region->on_gpu = gpu_locate(region->start, region->length, &range);
	REQUIRE(attr->iface == (region->on_gpu ? gpus_interface() : FI_HMEM_SYSTEM), "a region names its kind of memory");
	region->nic = region->on_gpu ? range.nic : (void *)region->start;
	if (!region->on_gpu)
		return 0;
	/* cxi offers FI_HMEM whether or not it was built for a GPU. */
	if (ON("no-hmem"))
		return -FI_EFAULT;
	if (gpu_behaves(range.gpu, "no-gpudirect") || gpu_behaves(range.gpu, by_dmabuf ? "no-dmabuf" : "no-peermem"))
		return -FI_EFAULT;
	return 0;
}

static int register_region(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **made)
{
	static struct fi_ops ops = {
		.size = sizeof(ops), .close = close_region, .bind = bind_region, .control = control_region
	};
	struct region *region = calloc(1, sizeof(*region));

	if (!region)
		abort();
	domain = fid;
	region->shown = (struct fid_mr){ .fid = { FI_CLASS_MR, NULL, &ops }, .mem_desc = region, .key = FI_KEY_NOTAVAIL };
	region->access = attr->access;
	int status = locate(region, attr, flags & DMABUF);
	if (status == 0 && !(persona->mr_mode & FI_MR_ENDPOINT))
		status = activate(region);
	if (status) {
		free(region);
		return status;
	}
	region->next = regions;
	regions = region;
	*made = &region->shown;
	return 0;
}

void watch_regions(struct fid_domain *opened)
{
	struct fi_ops_mr *ours;

	TAKE_OVER(opened->mr, real_ops, ours);
	ours->regattr = register_region;
}

bool any_region_is_bound(void)
{
	for (const struct region *region = regions; region; region = region->next) {
		if (region->bound)
			return true;
	}
	return false;
}

void *local_address(const void *buffer, size_t length, const void *descriptor)
{
	const struct region *region = regions;
	uintptr_t start = (uintptr_t)buffer;

	while (region && (start < region->start || start + length > region->start + region->length))
		region = region->next;
	REQUIRE(region && region->real, "a buffer is in an enabled region");
	REQUIRE(descriptor == region || (!descriptor && !(persona->mr_mode & FI_MR_LOCAL)),
		"a buffer comes with its region's descriptor");
	return (char *)region->nic + (start - region->start);
}

uint64_t remote_offset(uint64_t address, uint64_t key, size_t length)
{
	uint64_t start = key & ((1ULL << NODE_SHIFT) - 1), owner = key >> NODE_SHIFT;
	uint64_t offset = (persona->mr_mode & FI_MR_VIRT_ADDR) ? address - start : address;

	REQUIRE(owner >= 1 && owner <= 9, "a key is the provider's, as it is once its region is enabled");
	REQUIRE(offset < MAX_REGION - length, "a remote address is virtual exactly if FI_MR_VIRT_ADDR says so");
	return offset;
}

uintptr_t own_gpu_memory(uint64_t key)
{
	for (const struct region *region = regions; region; region = region->next) {
		if (region->on_gpu && region->shown.key == key)
			return region->start;
	}
	return 0;
}
