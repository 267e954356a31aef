/* Stands in for libibverbs, as far as NCCL and NVSHMEM need it to choose their ports.
 *
 * PORTS lists the devices, each with a letter for each of its ports: `mlx5_0=I mlx5_1=ED`. I is InfiniBand, E is
 * Ethernet, and D is down.
 */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#define MAX_DEVICES 64

static struct device {
    struct ibv_device verbs;
    char ports[8];
} devices[MAX_DEVICES];

static const char *ports_of(const struct ibv_context *context) { return ((struct device *)context->device)->ports; }

struct ibv_device **ibv_get_device_list(int *count) {
    static struct ibv_device *list[MAX_DEVICES + 1];
    const char *rest = getenv("PORTS");
    int length = 0;
    for (*count = 0; *count < MAX_DEVICES; ++*count, rest += length) {
        struct device *device = &devices[*count];
        if (sscanf(rest, " %63[^=]=%7s%n", device->verbs.name, device->ports, &length) != 2) break;
        list[*count] = &device->verbs;
    }
    return list;
}

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct ibv_context *context = calloc(1, sizeof *context);
    if (context) context->device = device;
    return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes) {
    *attributes = (struct ibv_device_attr){.phys_port_cnt = strlen(ports_of(context)), .max_qp = 1024};
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *result) {
    char kind = ports_of(context)[port - 1];
    struct ibv_port_attr *attributes = (struct ibv_port_attr *)result;
    attributes->state = kind == 'D' ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
    attributes->link_layer = kind == 'E' ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
    attributes->gid_tbl_len = attributes->pkey_tbl_len = attributes->lid = 1;
    attributes->active_speed = attributes->active_width = 2;
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
    *gid = (union ibv_gid){.raw = {[10] = 0xff, 0xff, 10, 0, 0, port}};
    return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) { return calloc(1, sizeof(struct ibv_pd)); }

/* NCCL starts a thread on this. */
int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    for (;;) pause();
}

/* These need only exist, and return zero or null. */
#define RETURNS_ZERO(name)                   \
    long stand_in_##name(void) __asm__(#name); \
    long stand_in_##name(void) { return 0; }

RETURNS_ZERO(ibv_ack_async_event)
RETURNS_ZERO(ibv_close_device)
RETURNS_ZERO(ibv_create_cq)
RETURNS_ZERO(ibv_create_qp)
RETURNS_ZERO(ibv_dealloc_pd)
RETURNS_ZERO(ibv_dereg_mr)
RETURNS_ZERO(ibv_destroy_cq)
RETURNS_ZERO(ibv_destroy_qp)
RETURNS_ZERO(ibv_event_type_str)
RETURNS_ZERO(ibv_fork_init)
RETURNS_ZERO(ibv_free_device_list)
RETURNS_ZERO(ibv_modify_qp)
RETURNS_ZERO(ibv_query_pkey)
RETURNS_ZERO(ibv_query_qp)
RETURNS_ZERO(ibv_reg_mr)
