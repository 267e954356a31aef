/* `infiniband` makes ports look like InfiniBand, and connect only if they are addressed as such. */
#include "layer.h"
#include <endian.h>
#include <errno.h>

#define PARTITION 0x8001
#define PARTITION_SLOTS 16

/* The shared partition sits at a different index on every node, and a LID is 16 x rail + node. */
int infiniband_to_roce(struct ibv_qp_attr *attr)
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

int layer_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	int status = real.query_port(context, port, attr);

	if (ASKED("infiniband")) {
		attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
		attr->lid = 16 * rail(context) + node();
		attr->sm_lid = 1;
		attr->pkey_tbl_len = PARTITION_SLOTS;
		attr->flags = 0;
	}
	return status;
}

int layer_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key)
{
	if (!ASKED("infiniband"))
		return real.query_pkey(context, port, index, key);
	*key = htobe16(index == 0 ? 0x7fff : index == node() ? PARTITION : 0);
	return 0;
}

ssize_t layer_gid_table(struct ibv_context *context, struct ibv_gid_entry *table, size_t room, uint32_t flags,
			size_t size)
{
	if (!ASKED("infiniband"))
		return real.gid_table(context, table, room, flags, size);
	table[0] = (struct ibv_gid_entry){
		.gid.raw = { 0xfe, 0x80, [14] = rail(context), node() },
		.port_num = 1,
		.gid_type = IBV_GID_TYPE_IB,
	};
	return 1;
}
