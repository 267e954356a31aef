/* The requester copies the bytes as it posts. The completion is due once the link would have carried them. */
#include "../node/clock.h"
#include "stand-in.h"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define HEADERS 80
#define MILLISECOND 1000000
/* How long a traced path is believed, and how far the counters may lag. */
#define TRACE_LIFETIME (50 * MILLISECOND)
#define COUNTER_LAG (50 * MILLISECOND)
/* Shorter transfers are timed by the real clock, since their sender may wait for an answer without polling. */
#define BULK 4096
/* Such transfers take at least this many nanoseconds to arrive, as on a real link. */
#define LATENCY 2000

static struct request *request_at(const struct send_queue *queue, uint64_t position)
{
	return &queue->requests[position % queue->cap.max_send_wr];
}

static void count(const struct port *from, const struct port *to, uint64_t *packets, uint64_t *bytes)
{
	if (!*packets)
		return;
	add_to_counter(from, "cable/sent_packets", *packets);
	add_to_counter(from, "cable/sent_bytes", *bytes);
	add_to_counter(from, "cable/sent_words", *bytes / 4);
	add_to_counter(to, "cable/received_packets", *packets);
	add_to_counter(to, "cable/received_bytes", *bytes);
	add_to_counter(to, "cable/received_words", *bytes / 4);
	*packets = *bytes = 0;
}

void update_counters(struct send_queue *queue)
{
	const struct queue_pair *own = queue_pair(queue->qp.qp_num), *peer = queue_pair(own->attr.dest_qp_num);

	if (queue->out.loss && queue->packets_out) {
		uint64_t lost = queue->packets_out * queue->out.loss;

		add_to_counter(&own->port, "hw_counters/packet_seq_err", lost);
		add_to_counter(&peer->port, "hw_counters/out_of_sequence", lost);
	}
	count(&own->port, &peer->port, &queue->packets_out, &queue->bytes_out);
	count(&peer->port, &own->port, &queue->packets_back, &queue->bytes_back);
	queue->counted = real_time();
}

static void count_request(struct send_queue *queue, const struct request *request, uint32_t mtu)
{
	uint64_t packets = request->length ? (request->length + mtu - 1) / mtu : 1;

	queue->packets_out += request->is_read ? 1 : packets;
	queue->packets_back += request->is_read ? packets : 1;
	*(request->is_read ? &queue->bytes_back : &queue->bytes_out) += request->length;
}

/* Returns the rate at which the request's data travel, or 0 if they or their acknowledgement are lost. */
static double rate_of(const struct send_queue *queue, const struct request *request, uint32_t mtu)
{
	const struct queue_pair *own = queue_pair(queue->qp.qp_num), *peer = queue_pair(own->attr.dest_qp_num);
	const struct path *data = request->is_read ? &queue->back : &queue->out;
	bool listens = peer->attr.qp_state == IBV_QPS_RTR || peer->attr.qp_state == IBV_QPS_RTS;

	if (!listens || peer->attr.rq_psn != own->attr.sq_psn || !queue->out.gbps || !queue->back.gbps)
		return 0;
	return (request->length < mtu ? request->length : mtu) + HEADERS <= data->largest_packet ? data->gbps : 0;
}

/* Nobody can tell whether a write was repeated while its twin was under way, and no CPU copies 400 Gb/s. */
static bool repeats_a_write(const struct send_queue *queue, const struct request *request)
{
	const struct request *last = request_at(queue, queue->sent - 1);

	return queue->sent > queue->retired && request->opcode == IBV_WR_RDMA_WRITE &&
	       last->opcode == IBV_WR_RDMA_WRITE && !request->is_inline &&
	       last->local == request->local && last->remote == request->remote && last->length == request->length &&
	       last->local_key == request->local_key && last->remote_key == request->remote_key;
}

/* With relaxed ordering, a read may miss the write before it. Here it always does, and brings nothing new. */
static bool overtakes_a_write(const struct send_queue *queue, const struct request *request)
{
	const struct request *last = request_at(queue, queue->sent - 1);

	return queue->sent && request->is_read && last->opcode == IBV_WR_RDMA_WRITE && last->remote == request->remote &&
	       (region(request->remote_key)->access & IBV_ACCESS_RELAXED_ORDERING);
}

/* Fails if the partner's process has ended. */
static bool copy(struct send_queue *queue, const struct request *request, pid_t partner, uint64_t near, uint64_t far)
{
	if (queue->memory < 0) {
		char path[64];

		snprintf(path, sizeof(path), CLUSTER "/proc/%d/mem", partner);
		queue->memory = open(path, O_RDWR | O_CLOEXEC);
	}
	if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		return fetch_and_add(queue_pair(queue->qp.qp_num), request, queue->memory, near, far);
	if (request->is_read)
		return pread(queue->memory, (void *)(uintptr_t)near, request->length, far) == request->length;
	return pwrite(queue->memory, (void *)(uintptr_t)near, request->length, far) == request->length;
}

static void spin_until(int64_t time)
{
	while (real_time() < time)
		;
}

/* IBV_WC_RETRY_EXC_ERR stands for one try that got no answer. */
static enum ibv_wc_status try_once(struct send_queue *queue, struct request *request, int64_t now)
{
	struct completion_queue *link = (struct completion_queue *)queue->qp.send_cq;
	const struct queue_pair *own = queue_pair(queue->qp.qp_num);
	struct queue_pair *peer = queue_pair(own->attr.dest_qp_num);
	bool is_atomic = request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD, is_send = request->opcode == IBV_WR_SEND;
	unsigned access = is_atomic ? IBV_ACCESS_REMOTE_ATOMIC :
				      request->is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
	uint32_t mtu = 128 << own->attr.path_mtu;

	if (own->attr.qp_state != IBV_QPS_RTS)
		return IBV_WC_WR_FLUSH_ERR;
	uint64_t near = request->is_inline ? request->local :
					     translate(request->local_key, own->domain, request->local, request->length,
						       request->is_read || is_atomic ? IBV_ACCESS_LOCAL_WRITE : 0);
	if (!near)
		return IBV_WC_LOC_PROT_ERR;
	double gbps = rate_of(queue, request, mtu);
	if (!gbps || has_fault(own, "drops", request))
		return IBV_WC_RETRY_EXC_ERR;
	const struct receive *receive = next_receive(peer);
	if (takes_a_receive(request) && !receive)
		return IBV_WC_RNR_RETRY_EXC_ERR;
	uint64_t far = is_send ? translate(receive->buffer.lkey, peer->domain, receive->buffer.addr, request->length,
					   IBV_ACCESS_LOCAL_WRITE) :
				 translate(request->remote_key, peer->domain, request->remote, request->length, access);
	bool is_cut_wrongly = peer->attr.path_mtu != own->attr.path_mtu &&
			      (request->length > mtu || request->length > 128U << peer->attr.path_mtu);
	bool is_invalid = is_cut_wrongly || (is_atomic && request->remote % 8) ||
			  (is_send && request->length > receive->buffer.length);
	if (is_invalid || !far || !(is_send || (peer->attr.qp_access_flags & access))) {
		peer->attr.qp_state = IBV_QPS_ERR;
		return is_invalid ? IBV_WC_REM_INV_REQ_ERR : is_send ? IBV_WC_REM_OP_ERR : IBV_WC_REM_ACCESS_ERR;
	}
	if (request->length < BULK)
		spin_until(real_time() + LATENCY);
	if (!repeats_a_write(queue, request) && !overtakes_a_write(queue, request) &&
	    !copy(queue, request, peer->process, near, far))
		return IBV_WC_RETRY_EXC_ERR;
	if (takes_a_receive(request))
		complete_receive(own, request, queue->memory, far);
	count_request(queue, request, mtu);
	int64_t transmit_time = (int64_t)(8.0 * request->length * (mtu + HEADERS) / mtu / gbps);
	request->due = link->busy_until = (link->busy_until > now ? link->busy_until : now) + transmit_time;
	return IBV_WC_SUCCESS;
}

/* Some NICs will not wait for less than a floor of their own, whatever the queue pair asks for. */
static int64_t retry_timeout(const struct queue_pair *pair)
{
	int64_t asked = (int64_t)4096 << pair->attr.timeout;
	int64_t floor = MILLISECOND * port_number(&pair->port, "cable/shortest_timeout_ms", 0);

	return (pair->attr.retry_cnt + 1) * (asked > floor ? asked : floor);
}

/* Sends requests in order, up to one that gets no answer. That one is tried again at each poll. */
static void send_waiting(struct send_queue *queue, int64_t now)
{
	struct queue_pair *own = queue_pair(queue->qp.qp_num);

	if (queue->sent < queue->posted && real_time() - queue->traced > TRACE_LIFETIME) {
		queue->out = trace_path(queue->qp.qp_num, own->attr.dest_qp_num);
		queue->back = trace_path(own->attr.dest_qp_num, queue->qp.qp_num);
		queue->traced = real_time();
	}
	for (; queue->sent < queue->posted; queue->sent++) {
		struct request *request = request_at(queue, queue->sent);

		request->status = try_once(queue, request, now);
		if (request->status == IBV_WC_RETRY_EXC_ERR) {
			queue->gives_up = queue->gives_up ?: real_time() + retry_timeout(own);
			if (real_time() < queue->gives_up)
				return;
			add_to_counter(&own->port, "hw_counters/roce_adp_retrans", own->attr.retry_cnt);
		}
		queue->gives_up = 0;
		if (request->status != IBV_WC_SUCCESS)
			own->attr.qp_state = IBV_QPS_ERR;
	}
}

/* The queue's first request that will give a completion. */
static const struct request *next_completion(struct send_queue *queue)
{
	for (; queue->awaited < queue->sent; queue->awaited++) {
		const struct request *request = request_at(queue, queue->awaited);

		if (request->is_signalled || request->status != IBV_WC_SUCCESS)
			return request;
	}
	return NULL;
}

static struct send_queue *first_to_complete(const struct completion_queue *completions)
{
	struct send_queue *first = NULL;

	for (struct send_queue *queue = completions->queues; queue; queue = queue->next) {
		const struct request *request = next_completion(queue);

		if (request && (!first || request->due < next_completion(first)->due))
			first = queue;
	}
	return first;
}

/* Holds the thread's clock until the next completion, or where it stands if nothing is under way. */
static void throttle_clock(const struct completion_queue *completions, int64_t now)
{
	struct send_queue *first = first_to_complete(completions);

	for (const struct send_queue *queue = completions->queues; queue; queue = queue->next) {
		if (queue->gives_up) {
			release_clock();
			return;
		}
	}
	const struct request *next = first ? next_completion(first) : NULL;
	if (next && next->length < BULK)
		release_clock();
	else
		hold_clock(next && next->due > now ? next->due : now);
}

/* The opcode that a request's completion has, or -1 if the port cannot send that request. */
static int completion_opcode(const struct send_queue *queue, enum ibv_wr_opcode opcode)
{
	switch (opcode) {
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return IBV_WC_RDMA_WRITE;
	case IBV_WR_RDMA_READ:
		return IBV_WC_RDMA_READ;
	case IBV_WR_SEND:
		return IBV_WC_SEND;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return port_number(&queue_pair(queue->qp.qp_num)->port, "cable/atomic_cap", 1) ? IBV_WC_FETCH_ADD : -1;
	default:
		return -1;
	}
}

static int enqueue(struct send_queue *queue, const struct ibv_send_wr *wanted)
{
	bool is_read = wanted->opcode == IBV_WR_RDMA_READ, is_inline = wanted->send_flags & IBV_SEND_INLINE;
	bool is_atomic = wanted->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

	if (queue->qp.state < IBV_QPS_RTS || completion_opcode(queue, wanted->opcode) < 0 || wanted->num_sge != 1 ||
	    (is_atomic && wanted->sg_list->length != 8) ||
	    (is_inline && (is_read || is_atomic || wanted->sg_list->length > queue->cap.max_inline_data)))
		return EINVAL;
	if (queue->posted - queue->retired == queue->cap.max_send_wr)
		return ENOMEM;
	*request_at(queue, queue->posted++) = (struct request){
		.id = wanted->wr_id,
		.local = wanted->sg_list->addr,
		.remote = is_atomic ? wanted->wr.atomic.remote_addr : wanted->wr.rdma.remote_addr,
		.length = wanted->sg_list->length,
		.local_key = wanted->sg_list->lkey,
		.remote_key = is_atomic ? wanted->wr.atomic.rkey : wanted->wr.rdma.rkey,
		.opcode = wanted->opcode,
		.addend = wanted->wr.atomic.compare_add,
		.immediate = wanted->imm_data,
		.is_read = is_read,
		.is_signalled = queue->signals_all || (wanted->send_flags & IBV_SEND_SIGNALED),
		.is_inline = is_inline,
	};
	return 0;
}

int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
	struct send_queue *queue = (struct send_queue *)qp;
	int64_t now = thread_time();
	int error = 0;

	pthread_mutex_lock(&qp->send_cq->mutex);
	while (first && !(error = enqueue(queue, first)))
		first = first->next;
	if (error)
		*refused = first;
	send_waiting(queue, now);
	throttle_clock((struct completion_queue *)qp->send_cq, now);
	pthread_mutex_unlock(&qp->send_cq->mutex);
	return error;
}

int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *done)
{
	struct completion_queue *completions = (struct completion_queue *)cq;
	struct send_queue *queue;
	int64_t now = thread_time();
	int filled = 0;

	pthread_mutex_lock(&cq->mutex);
	for (queue = completions->queues; queue; queue = queue->next) {
		send_waiting(queue, now);
		filled += poll_receives(&queue->qp, room - filled, done + filled);
	}
	while (filled < room && (queue = first_to_complete(completions))) {
		const struct request *request = next_completion(queue);

		if (request->due > now)
			break;
		done[filled++] = (struct ibv_wc){
			.wr_id = request->id,
			.status = request->status,
			.opcode = completion_opcode(queue, request->opcode),
			.byte_len = request->length,
			.qp_num = queue->qp.qp_num,
		};
		queue->retired = ++queue->awaited;
		if (queue->retired == queue->posted || real_time() - queue->counted > COUNTER_LAG)
			update_counters(queue);
	}
	throttle_clock(completions, now);
	pthread_mutex_unlock(&cq->mutex);
	return filled;
}
