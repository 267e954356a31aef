/* Watches the transfers that touch device memory. A signalled read of a process's own device memory, by
 * its own port, is a flush. One that touches dead memory gets the status that hardware would give:
 * Soft-RoCE reports such a request as flushed. */
#include "../gpu/core.h"
#include "layer.h"
#include <pthread.h>
#include <string.h>

#define MAX_GIDS 64

struct watch {
	struct watch *next;
	const struct ibv_cq *queue;
	uint32_t pair;
	uint64_t request;
	/* A watch has either the memory that its request flushes, or the status with which the request fails. */
	uintptr_t pointer;
	enum ibv_wc_status failure;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* The oldest watch comes first, since requests may share an id. */
static struct watch *watches;
/* Every device in the lab has the same provider. */
static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static int (*real_poll_cq)(struct ibv_cq *, int, struct ibv_wc *);

static bool leads_to_own_port(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr initial;
	struct ibv_port_attr port = { 0 };
	struct ibv_gid_entry gids[MAX_GIDS];

	if (real.query_qp(qp, &attr, IBV_QP_AV, &initial) != 0)
		return false;
	if (!attr.ah_attr.is_global)
		return real.query_port(qp->context, attr.ah_attr.port_num, &port) == 0 && port.lid == attr.ah_attr.dlid;
	for (ssize_t left = real.gid_table(qp->context, gids, MAX_GIDS, 0, sizeof(*gids)); left-- > 0;) {
		if (memcmp(&gids[left].gid, &attr.ah_attr.grh.dgid, sizeof(gids->gid)) == 0)
			return true;
	}
	return false;
}

static void watch(const struct ibv_qp *qp, uint64_t request, uintptr_t pointer, enum ibv_wc_status failure)
{
	struct watch *added = malloc(sizeof(*added)), **link = &watches;

	if (!added)
		abort();
	*added = (struct watch){
		.queue = qp->send_cq, .pair = qp->qp_num, .request = request, .pointer = pointer, .failure = failure
	};
	pthread_mutex_lock(&lock);
	while (*link)
		link = &(*link)->next;
	*link = added;
	pthread_mutex_unlock(&lock);
}

static void inspect(struct ibv_qp *qp, const struct ibv_send_wr *request)
{
	bool reads = request->opcode == IBV_WR_RDMA_READ;

	for (int i = 0; i < request->num_sge; i++) {
		if (find_registered(request->sg_list[i].lkey, request->sg_list[i].addr).dead) {
			watch(qp, request->wr_id, 0, IBV_WC_LOC_PROT_ERR);
			return;
		}
	}
	if (!reads && request->opcode != IBV_WR_RDMA_WRITE)
		return;
	struct device_memory far = find_registered(request->wr.rdma.rkey, request->wr.rdma.remote_addr);
	bool flushes = far.pointer && reads && (request->send_flags & IBV_SEND_SIGNALED);
	if ((far.dead || flushes) && leads_to_own_port(qp))
		watch(qp, request->wr_id, far.pointer, far.dead ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
	for (const struct ibv_send_wr *request = first; request; request = request->next)
		inspect(qp, request);
	return real_post_send(qp, first, refused);
}

static void handle_completion(const struct ibv_cq *queue, struct ibv_wc *done)
{
	struct watch **link = &watches;

	if (done->status == IBV_WC_SUCCESS && done->opcode != IBV_WC_RDMA_READ)
		return;
	pthread_mutex_lock(&lock);
	while (*link && ((*link)->queue != queue || (*link)->pair != done->qp_num || (*link)->request != done->wr_id))
		link = &(*link)->next;
	struct watch *found = *link;
	if (found)
		*link = found->next;
	pthread_mutex_unlock(&lock);
	if (!found)
		return;
	if (done->status == IBV_WC_SUCCESS)
		gpu_flush(found->pointer);
	else if (found->failure && done->status != IBV_WC_RETRY_EXC_ERR)
		done->status = found->failure;
	free(found);
}

static int poll_cq(struct ibv_cq *queue, int room, struct ibv_wc *done)
{
	int count = real_poll_cq(queue, room, done);

	for (int i = 0; i < count; i++)
		handle_completion(queue, &done[i]);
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
