/* A libibverbs with one device, `instant`, whose work requests complete as soon as they are posted. */
#include <infiniband/verbs.h>
#include <stdlib.h>

#undef ibv_query_port

#define ENTRIES 1024

struct queue {
	struct ibv_cq shown;
	unsigned head, tail;
	uint64_t ids[ENTRIES];
};

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
	struct queue *queue = (struct queue *)pair->send_cq;

	for (; request; request = request->next) {
		if (!request->sg_list->length || queue->tail - queue->head == ENTRIES) {
			*bad = request;
			return EINVAL;
		}
		if (request->send_flags & IBV_SEND_SIGNALED)
			queue->ids[queue->tail++ % ENTRIES] = request->wr_id;
	}
	return 0;
}

static int poll_cq(struct ibv_cq *shown, int room, struct ibv_wc *entries)
{
	struct queue *queue = (struct queue *)shown;
	int count = 0;

	while (count < room && queue->head != queue->tail)
		entries[count++] = (struct ibv_wc){ .wr_id = queue->ids[queue->head++ % ENTRIES] };
	return count;
}

static struct ibv_device device = { .name = "instant" }, *devices[] = { &device, NULL };
static struct ibv_context context = { .ops = { .post_send = post_send, .poll_cq = poll_cq } };

struct ibv_device **ibv_get_device_list(int *count)
{
	*count = 1;
	return devices;
}

int ibv_query_port(struct ibv_context *opened, uint8_t port, struct _compat_ibv_port_attr *attributes)
{
	struct ibv_port_attr *filled = (struct ibv_port_attr *)attributes;

	filled->link_layer = IBV_LINK_LAYER_INFINIBAND;
	filled->active_mtu = IBV_MTU_4096;
	filled->pkey_tbl_len = 1;
	return 0;
}

int ibv_query_pkey(struct ibv_context *opened, uint8_t port, int index, __be16 *key)
{
	*key = 0xffff;
	return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *opened, struct ibv_gid_entry *table, size_t room, uint32_t flags,
			     size_t size)
{
	table->port_num = 1;
	return 1;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted)
{
	struct ibv_qp *pair = calloc(1, sizeof(*pair));

	if (pair)
		pair->send_cq = wanted->send_cq;
	return pair;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *opened, int entries, void *own, struct ibv_comp_channel *channel,
			     int vector)
{
	return calloc(1, sizeof(struct queue));
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *start, size_t length, uint64_t address, unsigned access)
{
	return calloc(1, sizeof(struct ibv_mr));
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *opened) { return calloc(1, sizeof(struct ibv_pd)); }
struct ibv_context *ibv_open_device(struct ibv_device *listed) { return &context; }
const char *ibv_get_device_name(struct ibv_device *listed) { return device.name; }

/* The remaining functions do nothing. They have other names in C, since they share one signature. */
#define SUCCEEDS(name) \
	int idle_##name(void) __asm__(#name); \
	int idle_##name(void) { return 0; }

SUCCEEDS(ibv_free_device_list)
SUCCEEDS(ibv_close_device)
SUCCEEDS(ibv_get_async_event)
SUCCEEDS(ibv_ack_async_event)
SUCCEEDS(ibv_dealloc_pd)
SUCCEEDS(ibv_dereg_mr)
SUCCEEDS(ibv_destroy_cq)
SUCCEEDS(ibv_modify_qp)
SUCCEEDS(ibv_query_qp)
SUCCEEDS(ibv_destroy_qp)
