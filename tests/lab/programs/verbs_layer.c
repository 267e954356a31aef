/* Stands between fabric-check and libibverbs, to supply what Soft-RoCE cannot. Load it with
 * LD_PRELOAD. On each node, the name of a file in /tmp/layer/ turns a behaviour on:
 *
 *   freeze      the probe stops as it starts
 *   pause       a worker about to connect writes its probe's pid to /tmp/layer/paused, and waits
 *               until the file `pause` is removed
 *   crash       rxe1's worker segfaults as it connects
 *   corrupt     rxe1 sends one wrong byte
 *   trace       each connection's attributes are appended to /tmp/layer/trace
 *   infiniband  ports look like InfiniBand, and connect only if they are addressed as such
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <endian.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ON(behaviour) (access("/tmp/layer/" behaviour, F_OK) == 0)
#define PARTITION 0x8001
#define PARTITION_SLOTS 16

static int (*real_modify_qp)(struct ibv_qp *, struct ibv_qp_attr *, int);
static int (*real_query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *);
static int (*real_query_pkey)(struct ibv_context *, uint8_t, int, __be16 *);
static struct ibv_mr *(*real_reg_mr)(struct ibv_pd *, void *, size_t, uint64_t, unsigned);
static ssize_t (*real_gid_table)(struct ibv_context *, struct ibv_gid_entry *, size_t, uint32_t, size_t);

static unsigned char *buffers[64];
static int buffer_count;

static int node(void)
{
	char name[64] = "";

	gethostname(name, sizeof(name));
	return name[1] - '0';
}

static int rail(const struct ibv_context *context)
{
	return context->device->name[strlen("rxe")] - '0';
}

__attribute__((constructor)) static void maybe_freeze(int argc, char **argv)
{
	if (argc > 1 && strcmp(argv[1], "probe") == 0 && ON("freeze"))
		raise(SIGSTOP);
}

static void pause_here(void)
{
	FILE *marker = fopen("/tmp/layer/paused", "a");

	if (marker) {
		fprintf(marker, "%d\n", getppid());
		fclose(marker);
	}
	while (ON("pause"))
		usleep(50000);
}

static void trace(const struct ibv_qp *qp, const struct ibv_qp_attr *attr)
{
	FILE *log = fopen("/tmp/layer/trace", "a");

	if (!log)
		return;
	fprintf(log, "rail=%d gid=%d class=%d level=%d mtu=%d\n", rail(qp->context), attr->ah_attr.grh.sgid_index,
		attr->ah_attr.grh.traffic_class, attr->ah_attr.sl, 128 << attr->path_mtu);
	fclose(log);
}

/* The shared partition sits at a different index on every node, and a LID is 16 x rail + node. */
static int infiniband_to_roce(struct ibv_qp_attr *attr)
{
	struct ibv_ah_attr *ah = &attr->ah_attr;

	if (attr->qp_state == IBV_QPS_INIT) {
		if (attr->pkey_index != node())
			return EINVAL;
		attr->pkey_index = 0;
	} else if (attr->qp_state == IBV_QPS_RTR) {
		if (ah->is_global || ah->dlid == 0)
			return EINVAL;
		ah->is_global = 1;
		ah->grh = (struct ibv_global_route){
			.dgid.raw = { [10] = 0xff, 0xff, 10, 78, ah->dlid / 16, ah->dlid % 16 },
			.sgid_index = 1,
			.hop_limit = 1,
		};
	}
	return 0;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (attr->qp_state == IBV_QPS_RTR) {
		if (ON("pause"))
			pause_here();
		if (ON("trace"))
			trace(qp, attr);
		if (ON("crash") && rail(qp->context) == 1) {
			signal(SIGSEGV, SIG_DFL);
			raise(SIGSEGV);
		}
	}
	int refusal = ON("infiniband") ? infiniband_to_roce(attr) : 0;
	if (refusal)
		return refusal;

	/* By now the pattern is in place. Each buffer is spoilt once, far into the large transfer. */
	if (ON("corrupt") && rail(qp->context) == 1) {
		for (int i = __atomic_exchange_n(&buffer_count, 0, __ATOMIC_SEQ_CST); i > 0; i--)
			buffers[i - 1][30000] ^= 1;
	}
	return real_modify_qp(qp, attr, mask);
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned flags)
{
	if (buffer_count < (int)(sizeof(buffers) / sizeof(*buffers)))
		buffers[buffer_count++] = address;
	return real_reg_mr(pd, address, length, iova, flags);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	int status = real_query_port(context, port, attr);

	if (ON("infiniband")) {
		attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
		attr->lid = 16 * rail(context) + node();
		attr->sm_lid = 1;
		attr->pkey_tbl_len = PARTITION_SLOTS;
		attr->flags = 0;
	}
	return status;
}

static int query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key)
{
	if (!ON("infiniband"))
		return real_query_pkey(context, port, index, key);
	*key = htobe16(index == 0 ? 0x7fff : index == node() ? PARTITION : 0);
	return 0;
}

static ssize_t gid_table(struct ibv_context *context, struct ibv_gid_entry *table, size_t room, uint32_t flags,
			 size_t size)
{
	if (!ON("infiniband"))
		return real_gid_table(context, table, room, flags, size);
	table[0] = (struct ibv_gid_entry){
		.gid.raw = { 0xfe, 0x80, [14] = rail(context), node() },
		.port_num = 1,
		.gid_type = IBV_GID_TYPE_IB,
	};
	return 1;
}

/* fabric-check looks its functions up by handle, which passes over preloaded ones. */
void *dlsym(void *handle, const char *name)
{
	void *(*real_dlsym)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
	void *found = real_dlsym(handle, name);

#define WRAP(symbol, wrapper)                       \
	if (found && strcmp(name, symbol) == 0) {   \
		real_##wrapper = found;             \
		return (void *)wrapper;             \
	}
	WRAP("ibv_modify_qp", modify_qp)
	WRAP("ibv_reg_mr_iova2", reg_mr)
	WRAP("ibv_query_port", query_port)
	WRAP("ibv_query_pkey", query_pkey)
	WRAP("_ibv_query_gid_table", gid_table)
	return found;
}
