/* Completion queues and queue pairs, and the states that a queue pair goes through. */
#include "stand-in.h"
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TO_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define TO_RTR                                                                                       \
	(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | \
	 IBV_QP_MIN_RNR_TIMER)
#define TO_RTS (IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)

// cppcheck-suppress constParameter ; the signature is libibverbs'
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *own, struct ibv_comp_channel *channel,
			     int vector)
{
	if (channel || vector) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	struct completion_queue *made = calloc(1, sizeof(*made));
	if (made)
		made->cq = (struct ibv_cq){
			.context = context, .cq_context = own, .cqe = entries, .mutex = PTHREAD_MUTEX_INITIALIZER
		};
	return (struct ibv_cq *)made;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	if (((struct completion_queue *)cq)->queues)
		return EBUSY;
	free(cq);
	return 0;
}

static pid_t id_in_cluster(void)
{
	char id[16] = "";

	return readlink(CLUSTER "/proc/self", id, sizeof(id) - 1) > 0 ? atoi(id) : 0;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted)
{
	struct completion_queue *completions = (struct completion_queue *)wanted->send_cq;
	struct port port = own_port(pd->context, 1);

	errno = wanted->qp_type == IBV_QPT_RC ? (int)port_number(&port, "cable/create_qp_errno", 0) : EOPNOTSUPP;
	if (errno)
		return NULL;
	uint32_t number = new_number();
	struct queue_pair pair = { .process = id_in_cluster(), .domain = pd->handle, .port = port };
	if (!add_queue_pair(number, &pair, port_number(&port, "cable/max_qp", -1))) {
		errno = ENOMEM;
		return NULL;
	}
	struct send_queue *made = malloc(sizeof(*made));
	struct request *requests = calloc(wanted->cap.max_send_wr + 1, sizeof(*requests));
	if (!made || !requests)
		abort();
	*made = (struct send_queue){
		.qp = { .context = pd->context,
			.pd = pd,
			.send_cq = wanted->send_cq,
			.recv_cq = wanted->recv_cq,
			.qp_num = number,
			.qp_type = IBV_QPT_RC },
		.cap = wanted->cap,
		.signals_all = wanted->sq_sig_all,
		.requests = requests,
		.memory = -1,
	};
	pthread_mutex_lock(&completions->cq.mutex);
	made->next = completions->queues;
	completions->queues = made;
	pthread_mutex_unlock(&completions->cq.mutex);
	return &made->qp;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct send_queue *queue = (struct send_queue *)qp, **link = &((struct completion_queue *)qp->send_cq)->queues;

	pthread_mutex_lock(&qp->send_cq->mutex);
	while (*link != queue)
		link = &(*link)->next;
	*link = queue->next;
	pthread_mutex_unlock(&qp->send_cq->mutex);
	update_counters(queue);
	queue_pair(qp->qp_num)->attr.qp_state = IBV_QPS_RESET;
	queue_pair(qp->qp_num)->process = 0;
	close(queue->memory);
	free(queue->requests);
	free(queue);
	return 0;
}

static bool initialise(const struct ibv_qp *qp, struct queue_pair *pair, const struct ibv_qp_attr *attr)
{
	pair->port = own_port(qp->context, attr->port_num);
	pair->attr.port_num = attr->port_num;
	pair->attr.pkey_index = attr->pkey_index;
	pair->attr.qp_access_flags = attr->qp_access_flags;
	return port_number(&pair->port, "state", 0) && attr->pkey_index < (is_infiniband(&pair->port) ? MAX_PKEYS : 1);
}

/* RoCE has no LIDs, so it needs the global header. Returns 0 or an errno. */
static int address(struct queue_pair *pair, const struct ibv_qp_attr *attr)
{
	const struct ibv_ah_attr *to = &attr->ah_attr;
	struct gid source;

	if (!to->is_global && port_number(&pair->port, "cable/grh_required", !is_infiniband(&pair->port)))
		return EINVAL;
	if (to->is_global && !port_gid(&pair->port, to->grh.sgid_index, &source))
		return ENODATA;
	pair->attr.ah_attr = *to;
	pair->attr.path_mtu = attr->path_mtu;
	pair->attr.dest_qp_num = attr->dest_qp_num;
	pair->attr.rq_psn = attr->rq_psn;
	return 0;
}

/* Drops the requests with no completion, and forgets every attribute. */
static void reset(struct send_queue *queue, struct queue_pair *pair)
{
	pthread_mutex_lock(&queue->qp.send_cq->mutex);
	update_counters(queue);
	queue->retired = queue->awaited = queue->sent = queue->posted;
	queue->gives_up = queue->traced = 0;
	queue->resolutions = 0;
	pair->polled = pair->filled = pair->posted;
	close(queue->memory);
	queue->memory = -1;
	pair->attr = (struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET };
	pthread_mutex_unlock(&queue->qp.send_cq->mutex);
}

/* Takes only the usual steps, each with just the attributes that it needs. */
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct queue_pair *pair = queue_pair(qp->qp_num);
	enum ibv_qp_state from = pair->attr.qp_state, to = attr->qp_state;
	int error = 0;

	mask ^= IBV_QP_STATE;
	if (from == IBV_QPS_RESET && to == IBV_QPS_INIT && mask == TO_INIT) {
		error = initialise(qp, pair, attr) ? 0 : EINVAL;
	} else if (from == IBV_QPS_INIT && to == IBV_QPS_RTR && mask == TO_RTR) {
		bool times_out = ((struct send_queue *)qp)->resolutions++ < port_number(&pair->port, "cable/resolution_timeouts", 0);

		error = times_out ? ETIMEDOUT : address(pair, attr);
	} else if (from == IBV_QPS_RTR && to == IBV_QPS_RTS && mask == TO_RTS) {
		pair->attr.sq_psn = attr->sq_psn;
		pair->attr.timeout = attr->timeout;
		pair->attr.retry_cnt = attr->retry_cnt;
	} else if (to == IBV_QPS_RESET && !mask) {
		if (port_number(&pair->port, "cable/cannot_reset", 0))
			to = IBV_QPS_ERR;
		else
			reset((struct send_queue *)qp, pair);
	} else if (to != IBV_QPS_ERR || mask) {
		error = EINVAL;
	}
	if (!error)
		qp->state = pair->attr.qp_state = to;
	return error;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *initial)
{
	(void)mask;
	*attr = queue_pair(qp->qp_num)->attr;
	*initial = (struct ibv_qp_init_attr){
		.send_cq = qp->send_cq, .recv_cq = qp->recv_cq, .cap = ((struct send_queue *)qp)->cap, .qp_type = qp->qp_type
	};
	return 0;
}
