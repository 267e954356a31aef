/* Tries the rules of reliable connections on one RoCE device, and prints what came of each. The tests expect the same
 * lines from Soft-RoCE and from the stand-in.
 * usage: lab-verbs-rules DEVICE */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SIZE 20000
#define GID_INDEX 1
#define REMOTE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
/* Functions are looked up by name, as fabric-check does. */
#define CALL(function, ...) ((__typeof__(function) *)dlsym(library, #function))(__VA_ARGS__)

/* How a case departs from a valid transfer. */
static const struct rule {
	const char *name;
	bool reads, partner_is_unready, partner_answers_another, sender_is_unready, empty_gid_slot, no_global_header;
	bool tries_again;
	uint32_t past_the_end, wrong_remote_key, wrong_local_key;
	unsigned region_lacks;
} rules[] = {
	{ "write" },
	{ "read", .reads = true },
	{ "wrong remote key", .wrong_remote_key = 1 << 16 },
	{ "wrong local key", .wrong_local_key = 1 << 16 },
	{ "read past the end", .reads = true, .past_the_end = SIZE },
	{ "region without remote write", .region_lacks = IBV_ACCESS_REMOTE_WRITE },
	{ "partner not ready", .partner_is_unready = true },
	{ "partner answers another", .reads = true, .partner_answers_another = true },
	{ "again after a reset", .partner_is_unready = true, .tries_again = true },
	{ "sender not ready", .sender_is_unready = true },
	{ "empty GID slot", .empty_gid_slot = true },
	{ "no global header", .no_global_header = true },
};

static void *library;
static struct ibv_pd *domain;
static union ibv_gid own_gid;

static void *made(void *object)
{
	if (!object) {
		perror("lab-verbs-rules");
		exit(1);
	}
	return object;
}

static void open_device(const char *name)
{
	struct ibv_gid_entry table[64];

	library = made(dlopen("libibverbs.so.1", RTLD_NOW));
	struct ibv_device **device = made(CALL(ibv_get_device_list, NULL));
	while (strcmp(CALL(ibv_get_device_name, made(*device)), name) != 0)
		device++;
	domain = made(CALL(ibv_alloc_pd, made(CALL(ibv_open_device, *device))));
	for (ssize_t left = CALL(_ibv_query_gid_table, domain->context, table, 64, 0, sizeof(*table)); left-- > 0;)
		own_gid = table[left].gid_index == GID_INDEX ? table[left].gid : own_gid;
}

/* Takes a queue pair as far as `last`. Returns 0 or an errno. */
static int connect_to(struct ibv_qp *qp, uint32_t partner, enum ibv_qp_state last, const struct rule *rule)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = REMOTE,
		.ah_attr = { .is_global = !rule->no_global_header,
			     .port_num = 1,
			     .grh = { .dgid = own_gid, .sgid_index = rule->empty_gid_slot ? 9 : GID_INDEX, .hop_limit = 1 } },
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = partner,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.timeout = 16,
		.retry_cnt = 3,
	};
	int error = 0;

	for (attr.qp_state = IBV_QPS_INIT; !error && attr.qp_state <= last; attr.qp_state++)
		error = CALL(ibv_modify_qp, qp, &attr, masks[attr.qp_state] | IBV_QP_STATE);
	return error;
}

static bool reconnect(struct ibv_qp *qp, const struct ibv_qp *partner, const struct rule *rule)
{
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };

	return CALL(ibv_modify_qp, qp, &reset, IBV_QP_STATE) == 0 && connect_to(qp, partner->qp_num, IBV_QPS_RTS, rule) == 0;
}

/* Posts the rule's request unsignalled, and a valid one behind it. Prints each completion's id and status. */
static void transfer(struct ibv_qp *qp, const struct ibv_mr *near, const struct ibv_mr *far, const struct rule *rule)
{
	struct ibv_sge piece = { (uintptr_t)near->addr, SIZE, near->lkey }, odd_piece = piece;
	struct ibv_send_wr valid = { .wr_id = 2, .sg_list = &piece, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED };
	struct ibv_wc done = { 0 };

	valid.opcode = rule->reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
	valid.wr.rdma.remote_addr = (uintptr_t)far->addr;
	valid.wr.rdma.rkey = far->rkey;
	struct ibv_send_wr odd = valid, *refused;
	odd.wr_id = 1, odd.next = &valid, odd.send_flags = 0, odd.sg_list = &odd_piece;
	odd_piece.lkey += rule->wrong_local_key;
	odd.wr.rdma.rkey += rule->wrong_remote_key;
	odd.wr.rdma.remote_addr += rule->past_the_end;

	if (ibv_post_send(qp, &odd, &refused) != 0) {
		printf(" posting fails");
		return;
	}
	for (int naps = 0; done.wr_id != valid.wr_id && naps < 6000; naps++) {
		if (ibv_poll_cq(qp->send_cq, 1, &done) == 1)
			printf(" %d=%d", (int)done.wr_id, done.status);
		else
			usleep(10000);
	}
	printf(memcmp(near->addr, far->addr, SIZE) == 0 ? " copied" : " not copied");
}

static void try(const struct rule *rule)
{
	struct ibv_cq *queue = made(CALL(ibv_create_cq, domain->context, 16, NULL, NULL, 0));
	struct ibv_qp_init_attr wanted = { .send_cq = queue, .recv_cq = queue, .cap = { 4, 1, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct ibv_qp *ends[2];
	struct ibv_mr *regions[2];

	for (int end = 0; end < 2; end++) {
		void *buffer = memset(made(malloc(SIZE)), end, SIZE);
		unsigned access = (IBV_ACCESS_LOCAL_WRITE | REMOTE) & ~rule->region_lacks;

		ends[end] = made(CALL(ibv_create_qp, domain, &wanted));
		regions[end] = made(CALL(ibv_reg_mr_iova2, domain, buffer, SIZE, (uintptr_t)buffer, access));
	}
	printf("%s:", rule->name);
	connect_to(ends[1], ends[0]->qp_num + 1000 * rule->partner_answers_another,
		   rule->partner_is_unready ? IBV_QPS_INIT : IBV_QPS_RTS, rule);
	int error = connect_to(ends[0], ends[1]->qp_num, rule->sender_is_unready ? IBV_QPS_RTR : IBV_QPS_RTS, rule);
	if (error)
		printf(" connecting gives %s", strerrorname_np(error));
	else
		transfer(ends[0], regions[0], regions[1], rule);
	if (rule->tries_again && reconnect(ends[1], ends[0], rule) && reconnect(ends[0], ends[1], rule))
		transfer(ends[0], regions[0], regions[1], rule);
	printf("\n");
}

int main(int argc, char **argv)
{
	if (argc != 2) {
		fprintf(stderr, "usage: lab-verbs-rules DEVICE\n");
		return 2;
	}
	open_device(argv[1]);
	for (size_t i = 0; i < sizeof(rules) / sizeof(*rules); i++)
		try(&rules[i]);
}
