/* The verbs layer stands between fabric-check and libibverbs, to supply GPU memory and faults. */
#pragma once
#include "../behaviour.h"
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define LAYER "/usr/local/lib/lab-verbs-layer.so"
/* gate.c sets this variable. Only the GPUs' behaviours reach a process that did not ask for the layer. */
#define UNASKED "LAB_LAYER_UNASKED"
#define ASKED(behaviour) (!getenv(UNASKED) && ON(behaviour))

#pragma GCC visibility push(hidden)

/* lookup.c: libibverbs' own functions. */
extern struct real_verbs {
	struct ibv_context *(*open_device)(struct ibv_device *);
	int (*modify_qp)(struct ibv_qp *, struct ibv_qp_attr *, int);
	int (*query_qp)(struct ibv_qp *, struct ibv_qp_attr *, int, struct ibv_qp_init_attr *);
	int (*query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *);
	ssize_t (*gid_table)(struct ibv_context *, struct ibv_gid_entry *, size_t, uint32_t, size_t);
	struct ibv_mr *(*reg_mr)(struct ibv_pd *, void *, size_t, uint64_t, unsigned);
	int (*dereg_mr)(struct ibv_mr *);
} real;

/* connect.c */
int layer_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);

/* data_direct.c: gives what to hand out for a symbol of libmlx5, or NULL to leave it alone. */
void *data_direct_call(const char *name);

/* registration.c */
struct ibv_mr *layer_reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned flags);
struct ibv_mr *layer_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int descriptor,
				   int flags);
int layer_dereg_mr(struct ibv_mr *mr);
/* Finds the device memory that this process has registered under a key and address. The result is zero for none. */
struct device_memory {
	uintptr_t pointer;
	bool dead;
} find_registered(uint32_t key, uint64_t address);
void corrupt_host_buffers(void);

/* transfers.c */
struct ibv_context *layer_open_device(struct ibv_device *device);

#pragma GCC visibility pop

static inline int node(void)
{
	char name[64] = "";

	gethostname(name, sizeof(name));
	return name[1] - '0';
}

/* Finds the rail by the device's interface, since its name may have been swapped. Returns -1 if it is on no rail. */
static inline int rail(const struct ibv_context *context)
{
	char path[IBV_SYSFS_PATH_MAX + sizeof("/parent")];
	int number = -1;

	snprintf(path, sizeof(path), "%s/parent", context->device->ibdev_path);
	FILE *parent = fopen(path, "re");
	if (parent) {
		if (fscanf(parent, "rail%d", &number) != 1)
			number = -1;
		fclose(parent);
	}
	return number;
}
