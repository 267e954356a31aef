/* Whether packets arrive, by what the two queue pairs were given and by how their ports are cabled. */
#include "stand-in.h"
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FULL_MEMBER 0x8000
#define UPLINKS 16

static bool has_gid(const struct port *port, const union ibv_gid *value, const struct gid *like)
{
	struct gid gid;

	for (int index = 0; index < MAX_GIDS; index++) {
		if (port_gid(port, index, &gid) && memcmp(&gid.value, value, sizeof(*value)) == 0 &&
		    gid.type == like->type && gid.vlan == like->vlan)
			return true;
	}
	return false;
}

static bool share_a_partition(const struct queue_pair *a, const struct queue_pair *b)
{
	uint16_t one = port_pkey(&a->port, a->attr.pkey_index), other = port_pkey(&b->port, b->attr.pkey_index);

	return (one & ~FULL_MEMBER) && ((one ^ other) & ~FULL_MEMBER) == 0 && ((one | other) & FULL_MEMBER);
}

/* From another subnet, a port is reached by its GID and by the FLID in bytes 4 and 5 of its GID 1. */
static bool infiniband_reaches(const struct queue_pair *from, const struct queue_pair *to)
{
	const struct ibv_ah_attr *address = &from->attr.ah_attr;
	struct gid near, far;

	if (!port_gid(&from->port, 0, &near) || !port_gid(&to->port, 0, &far) || !share_a_partition(from, to))
		return false;
	if (address->is_global && !has_gid(&to->port, &address->grh.dgid, &near))
		return false;
	if (near.value.global.subnet_prefix == far.value.global.subnet_prefix)
		return address->dlid == port_number(&to->port, "lid", -1);
	return address->is_global && port_gid(&to->port, 1, &far) &&
	       address->dlid == (far.value.raw[4] << 8 | far.value.raw[5]);
}

static bool roce_reaches(const struct queue_pair *from, const struct queue_pair *to, const struct gid *source)
{
	const struct ibv_global_route *route = &from->attr.ah_attr.grh;
	struct in6_addr near, far;

	memcpy(&near, source->value.raw, sizeof(near));
	memcpy(&far, route->dgid.raw, sizeof(far));
	if (!has_gid(&to->port, &route->dgid, source) || IN6_IS_ADDR_V4MAPPED(&near) != IN6_IS_ADDR_V4MAPPED(&far))
		return false;
	if (same_port(&from->port, &to->port) ||
	    !(port_number(&from->port, "cable/routed", 0) || port_number(&to->port, "cable/routed", 0)))
		return true;
	return source->type == IBV_GID_TYPE_ROCE_V2 && route->hop_limit > 1 && !IN6_IS_ADDR_LINKLOCAL(&near) &&
	       !IN6_IS_ADDR_LINKLOCAL(&far);
}

static bool are_on_one_network(const struct port *a, const struct port *b)
{
	char one[64], other[64];

	return port_text(a, "cable/network", one, sizeof(one)) && port_text(b, "cable/network", other, sizeof(other)) &&
	       strcmp(one, other) == 0;
}

/* Each byte goes through SplitMix64's finaliser, so that neighbouring ports and addresses spread evenly. */
static uint64_t mix(uint64_t hash, const void *data, size_t size)
{
	for (const uint8_t *byte = data; size--; byte++) {
		hash += 0x9e3779b97f4a7c15 + *byte;
		hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9;
		hash = (hash ^ hash >> 27) * 0x94d049bb133111eb;
		hash ^= hash >> 31;
	}
	return hash;
}

/* As in Linux, the label is folded to 14 bits, and the queue pairs' numbers serve for a label of 0. */
static uint16_t udp_source_port(const struct queue_pair *from, const struct queue_pair *to)
{
	uint64_t label = from->attr.ah_attr.grh.flow_label;

	if (!label) {
		label = (uint64_t)from->attr.dest_qp_num * to->attr.dest_qp_num;
		label ^= label >> 20;
		label = (label ^ label >> 40) & 0xfffff;
	}
	return 0xc000 | ((label ^ label >> 14) & 0x3fff);
}

/* InfiniBand goes by the destination's LID. RoCE goes by the addresses, and v2 by the UDP source port too. */
static unsigned chosen_uplink(const struct queue_pair *from, const struct queue_pair *to, const struct gid *source,
			      unsigned uplinks)
{
	const struct ibv_ah_attr *address = &from->attr.ah_attr;
	uint16_t udp_port = source->type == IBV_GID_TYPE_ROCE_V2 ? udp_source_port(from, to) : 0;

	if (source->type == IBV_GID_TYPE_IB)
		return port_number(&to->port, "cable/uplink", mix(0, &address->dlid, sizeof(address->dlid)) % uplinks);
	uint64_t hash = mix(mix(0, &source->value, sizeof(source->value)), &address->grh.dgid, sizeof(address->grh.dgid));
	return mix(hash, &udp_port, sizeof(udp_port)) % uplinks;
}

static uint64_t dead_uplinks(const struct port *port)
{
	char mask[32];

	return port_text(port, "cable/dead_uplinks", mask, sizeof(mask)) ? strtoull(mask, NULL, 0) : 0;
}

/* The share of a flow's packets that dead uplinks take. Uplink N of every leaf leads to spine N. */
static double loss_between_leaves(const struct queue_pair *from, const struct queue_pair *to, const struct gid *source)
{
	uint64_t dead = dead_uplinks(&from->port) | dead_uplinks(&to->port);

	if (!dead || port_number(&from->port, "cable/leaf", 0) == port_number(&to->port, "cable/leaf", 0))
		return 0;
	unsigned uplinks = port_number(&from->port, "cable/uplinks", UPLINKS);
	if (port_number(&from->port, "cable/spraying", 0))
		return (double)__builtin_popcountll(dead) / uplinks;
	return dead >> chosen_uplink(from, to, source, uplinks) & 1;
}

/* `gbps.NODE` holds for one partner and `gbps.vlanN` for one VLAN, in place of `gbps`. */
static double sending_rate(const struct port *from, const struct port *to, int vlan)
{
	char to_node[64], on_vlan[64];

	snprintf(to_node, sizeof(to_node), "cable/gbps.%s", to->node);
	snprintf(on_vlan, sizeof(on_vlan), "cable/gbps.vlan%d", vlan);
	return port_number(from, to_node, port_number(from, on_vlan, port_number(from, "cable/gbps", 0)));
}

static uint32_t switch_mtu(const struct port *port)
{
	return port_number(port, "cable/switch_mtu", UINT32_MAX);
}

struct path trace_path(uint32_t sender, uint32_t receiver)
{
	const struct queue_pair *from = queue_pair(sender), *to = queue_pair(receiver);
	const struct port *near = &from->port, *far = &to->port;
	const struct path none = { 0 };
	struct gid source;

	if (from->attr.dest_qp_num != receiver || port_number(near, "state", 0) != IBV_PORT_ACTIVE ||
	    port_number(far, "state", 0) != IBV_PORT_ACTIVE || is_infiniband(near) != is_infiniband(far) ||
	    !port_gid(near, from->attr.ah_attr.grh.sgid_index, &source))
		return none;
	if (!(is_infiniband(near) ? infiniband_reaches(from, to) : roce_reaches(from, to, &source)))
		return none;
	/* What a port sends to itself never leaves the NIC. */
	if (same_port(near, far))
		return (struct path){ port_number(near, "cable/loopback_gbps", 0), UINT32_MAX, 0 };
	double loss = loss_between_leaves(from, to, &source);
	if (!are_on_one_network(near, far) || loss >= 1)
		return none;
	uint32_t one = switch_mtu(near), other = switch_mtu(far);
	return (struct path){ sending_rate(near, far, source.vlan), one < other ? one : other, loss };
}
