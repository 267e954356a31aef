/* Receives and atomics, and the faults that spare writes and reads. */
#include "stand-in.h"
#include <byteswap.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *first, struct ibv_recv_wr **refused)
{
	struct queue_pair *pair = queue_pair(qp->qp_num);
	uint32_t room = ((struct send_queue *)qp)->cap.max_recv_wr;

	for (*refused = first; first; *refused = first = first->next) {
		if (qp->state == IBV_QPS_RESET || first->num_sge != 1)
			return EINVAL;
		if (pair->posted - pair->polled >= (room < MAX_RECEIVES ? room : MAX_RECEIVES))
			return ENOMEM;
		pair->receives[pair->posted % MAX_RECEIVES] = (struct receive){
			.buffer = *first->sg_list,
			.done = { .wr_id = first->wr_id, .status = IBV_WC_WR_FLUSH_ERR, .qp_num = qp->qp_num },
		};
		pair->posted++;
	}
	return 0;
}

int poll_receives(const struct ibv_qp *qp, int room, struct ibv_wc *done)
{
	struct queue_pair *pair = queue_pair(qp->qp_num);
	int count = 0;

	if (pair->attr.qp_state == IBV_QPS_ERR)
		pair->filled = pair->posted;
	while (count < room && pair->polled < pair->filled)
		done[count++] = pair->receives[pair->polled++ % MAX_RECEIVES].done;
	return count;
}

bool takes_a_receive(const struct request *request)
{
	return request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

struct receive *next_receive(struct queue_pair *pair)
{
	return pair->filled < pair->posted ? &pair->receives[pair->filled % MAX_RECEIVES] : NULL;
}

bool has_fault(const struct queue_pair *own, const char *fault, const struct request *request)
{
	static const char *const names[] = {
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "immediate", [IBV_WR_SEND] = "send", [IBV_WR_ATOMIC_FETCH_AND_ADD] = "atomic"
	};
	const struct port *ends[] = { &own->port, &queue_pair(own->attr.dest_qp_num)->port };
	char file[64], list[64];

	if (!names[request->opcode])
		return false;
	snprintf(file, sizeof(file), "cable/%s", fault);
	for (int end = 0; end < 2; end++) {
		if (port_text(ends[end], file, list, sizeof(list)) && strstr(list, names[request->opcode]))
			return true;
	}
	return false;
}

bool fetch_and_add(const struct queue_pair *own, const struct request *request, int memory, uint64_t near, uint64_t far)
{
	uint64_t old;

	if (pread(memory, &old, sizeof(old), far) != sizeof(old))
		return false;
	uint64_t sum = old + request->addend * (1 + has_fault(own, "garbles", request));
	uint64_t reply = has_fault(own, "garbles_header", request) ? ~old : old;

	reply = port_number(&own->port, "cable/big_endian_replies", 0) ? bswap_64(reply) : reply;
	memcpy((void *)(uintptr_t)near, &reply, sizeof(reply));
	return pwrite(memory, &sum, sizeof(sum), far) == sizeof(sum);
}

void complete_receive(const struct queue_pair *own, const struct request *request, int memory, uint64_t far)
{
	struct queue_pair *peer = queue_pair(own->attr.dest_qp_num);
	struct ibv_wc *done = &next_receive(peer)->done;
	bool is_send = request->opcode == IBV_WR_SEND, has_wrong_header = has_fault(own, "garbles_header", request);
	uint8_t byte;

	if (has_fault(own, "garbles", request) && pread(memory, &byte, 1, far) == 1 &&
	    pwrite(memory, &(uint8_t){ byte ^ 1 }, 1, far) != 1)
		return;
	if (has_fault(own, "never_completes", request))
		return;
	done->status = IBV_WC_SUCCESS;
	done->opcode = is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM;
	done->byte_len = request->length - (is_send && has_wrong_header);
	done->wc_flags = is_send ? 0 : IBV_WC_WITH_IMM;
	done->imm_data = request->immediate ^ has_wrong_header;
	peer->filled++;
}
