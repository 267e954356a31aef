/* Watches transfers for the flush: a signalled read of a process's own device memory, by its own node. */
#include "../gpu/core.h"
#include "layer.h"
#include <pthread.h>

struct flush {
	struct flush *next;
	const struct ibv_cq *queue;
	uint32_t pair;
	uint64_t request;
	uintptr_t pointer;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Oldest first, since requests may share an id. */
static struct flush *under_way;
/* Every device in the lab has the same provider. */
static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static int (*real_poll_cq)(struct ibv_cq *, int, struct ibv_wc *);

static bool is_flush(struct ibv_qp *qp, const struct ibv_send_wr *request)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr initial;

	if (real.query_qp(qp, &attr, IBV_QP_AV, &initial) != 0)
		return false;
	/* Each of a node's addresses ends in its number. */
	return attr.ah_attr.grh.dgid.raw[15] == node() && (initial.sq_sig_all || (request->send_flags & IBV_SEND_SIGNALED));
}

static void expect(const struct ibv_qp *qp, uint64_t request, uintptr_t pointer)
{
	struct flush *added = malloc(sizeof(*added)), **link = &under_way;

	if (!added)
		abort();
	*added = (struct flush){ .queue = qp->send_cq, .pair = qp->qp_num, .request = request, .pointer = pointer };
	pthread_mutex_lock(&lock);
	while (*link)
		link = &(*link)->next;
	*link = added;
	pthread_mutex_unlock(&lock);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
	for (const struct ibv_send_wr *it = first; it; it = it->next) {
		if (it->opcode != IBV_WR_RDMA_READ)
			continue;
		uintptr_t pointer = registered_device_pointer(it->wr.rdma.rkey, it->wr.rdma.remote_addr);
		if (pointer && is_flush(qp, it))
			expect(qp, it->wr_id, pointer);
	}
	return real_post_send(qp, first, refused);
}

static void settle(const struct ibv_cq *queue, const struct ibv_wc *done)
{
	struct flush **link = &under_way;

	if (done->status == IBV_WC_SUCCESS && done->opcode != IBV_WC_RDMA_READ)
		return;
	pthread_mutex_lock(&lock);
	while (*link && ((*link)->queue != queue || (*link)->pair != done->qp_num || (*link)->request != done->wr_id))
		link = &(*link)->next;
	struct flush *found = *link;
	if (found)
		*link = found->next;
	pthread_mutex_unlock(&lock);
	if (found && done->status == IBV_WC_SUCCESS)
		gpu_flush(found->pointer);
	free(found);
}

static int poll_cq(struct ibv_cq *queue, int room, struct ibv_wc *done)
{
	int count = real_poll_cq(queue, room, done);

	for (int i = 0; i < count; i++) {
		settle(queue, &done[i]);
		/* Soft-RoCE's word for a local range that fails its check is not the hardware's. */
		if (done[i].status == IBV_WC_LOC_QP_OP_ERR && has_dead_registration(queue->context))
			done[i].status = IBV_WC_LOC_PROT_ERR;
	}
	return count;
}

struct ibv_context *layer_open_device(struct ibv_device *device)
{
	struct ibv_context *context = real.open_device(device);

	if (context) {
		real_post_send = context->ops.post_send;
		real_poll_cq = context->ops.poll_cq;
		context->ops.post_send = post_send;
		context->ops.poll_cq = poll_cq;
	}
	return context;
}
