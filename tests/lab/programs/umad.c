/* A libibumad for the native cluster, with a subnet manager that gives path records, and switches that say who they are. */
#include "verbs/stand-in.h"
#include <errno.h>
#include <glob.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_sm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SM_LID 1
#define DGID_AT 8
#define PERMISSIVE_LID 0xffff
#define NODE_GUID_AT 12
#define LOCAL_PORT_AT 36

/* A thread has one port open, and one request under way. */
static __thread struct port opened;
static __thread struct umad_sa_packet request;
static __thread bool arrives;

static struct port port_named(const char *device, int number)
{
	struct port port = { .number = number };

	read_text("/etc/hostname", port.node, sizeof(port.node));
	snprintf(port.device, sizeof(port.device), "%s", device);
	return port;
}

int umad_get_port(const char *device, int number, umad_port_t *facts)
{
	struct port port = port_named(device, number);
	struct gid gid;

	if (!is_infiniband(&port) || !port_gid(&port, 0, &gid))
		return -ENODEV;
	*facts = (umad_port_t){ .sm_lid = port_number(&port, "sm_lid", 0),
				.gid_prefix = gid.value.global.subnet_prefix,
				.port_guid = gid.value.global.interface_id,
				.pkeys_size = MAX_PKEYS,
				.pkeys = calloc(MAX_PKEYS, sizeof(uint16_t)) };
	if (!facts->pkeys)
		abort();
	for (int index = 0; index < MAX_PKEYS; index++)
		facts->pkeys[index] = port_pkey(&port, index);
	return 0;
}

int umad_release_port(umad_port_t *facts)
{
	free(facts->pkeys);
	return 0;
}

int umad_open_port(const char *device, int number)
{
	opened = port_named(device, number);
	return geteuid() == 0 ? 0 : -EIO;
}

int umad_close_port(int file)
{
	return 0;
}

// cppcheck-suppress constParameter ; the signature is libibumad's
int umad_register(int file, int class, int version, uint8_t rmpp_version, long methods[16 / sizeof(long)])
{
	if (class == UMAD_CLASS_SUBN_DIRECTED_ROUTE)
		return version == 1 ? 0 : -EPERM;
	return class == UMAD_CLASS_SUBN_ADM && version == UMAD_SA_CLASS_VERSION ? 0 : -EPERM;
}

size_t umad_size(void)
{
	return sizeof(ib_user_mad_t);
}

int umad_send(int file, int agent, void *buffer, int length, int timeout_ms, int retries)
{
	const ib_user_mad_t *umad = buffer;
	char network[64];

	memcpy(&request, umad->data, sizeof(request));
	arrives = port_text(&opened, "cable/network", network, sizeof(network)) &&
		  port_number(&opened, "cable/gbps", 0) > 0 && be16toh(umad->addr.lid) == SM_LID &&
		  (port_pkey(&opened, umad->addr.pkey_index) & 0x7fff) == 0x7fff &&
		  (umad->addr.grh_present || !port_number(&opened, "cable/grh_required", 0));
	return 0;
}

/* The subnet manager knows every ACTIVE port that it has configured, even one that passes no data. */
static bool is_on_this_subnet(const uint8_t *wanted)
{
	char ours[64] = "", theirs[64];
	glob_t found = { 0 };
	bool is_known = false;

	port_text(&opened, "cable/subnet", ours, sizeof(ours));
	glob(CLUSTER "/n*/sys/class/infiniband/*/ports/*", 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc && !is_known; i++) {
		struct port port;
		struct gid gid;

		is_known = sscanf(found.gl_pathv[i], CLUSTER "/%31[^/]/sys/class/infiniband/%63[^/]/ports/%hhu", port.node,
				  port.device, &port.number) == 3 &&
			   port_gid(&port, 0, &gid) && memcmp(gid.value.raw, wanted, sizeof(gid.value)) == 0 &&
			   port_number(&port, "state", 0) == IBV_PORT_ACTIVE &&
			   port_text(&port, "cable/subnet", theirs, sizeof(theirs)) && strcmp(ours, theirs) == 0;
	}
	globfree(&found);
	return is_known;
}

/* A switch that has no `cable/switch` stays silent, as one with an M_Key does. Every query is logged. */
static int answer_as_switch(ib_user_mad_t *umad)
{
	struct umad_smp smp;
	char text[256];
	unsigned long long guid;
	uint8_t number;
	int name_at;
	FILE *log = fopen("/tmp/layer/switch-queries", "ae");

	memcpy(&smp, &request, sizeof(smp));
	if (log) {
		fprintf(log, "%s method %d\n", opened.device, smp.method);
		fclose(log);
	}
	while (access("/tmp/layer/switch-hangs", F_OK) == 0)
		usleep(10000);
	if (be16toh(umad->addr.lid) != PERMISSIVE_LID || smp.hop_cnt != 1 || smp.initial_path[1] != opened.number ||
	    port_number(&opened, "state", 0) == IBV_PORT_DOWN || !port_text(&opened, "cable/switch", text, sizeof(text)) ||
	    sscanf(text, "%llx %hhu %n", &guid, &number, &name_at) != 2) {
		umad->status = ETIMEDOUT;
		return 0;
	}
	if (be16toh(smp.attr_id) == UMAD_SM_ATTR_NODE_INFO) {
		guid = htobe64(guid);
		memcpy(smp.data + NODE_GUID_AT, &guid, sizeof(guid));
		smp.data[LOCAL_PORT_AT] = number;
	} else {
		memcpy(smp.data, text + name_at, strnlen(text + name_at, sizeof(smp.data)));
	}
	smp.method = UMAD_METHOD_GET_RESP;
	smp.status = htobe16(UMAD_SMP_DIRECTION);
	memcpy(umad->data, &smp, sizeof(smp));
	return 0;
}

// cppcheck-suppress constParameter ; the signature is libibumad's
int umad_recv(int file, void *buffer, int *length, int timeout_ms)
{
	ib_user_mad_t *umad = buffer;

	if (request.mad_hdr.mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE)
		return answer_as_switch(umad);
	if (arrives) {
		request.mad_hdr.method = UMAD_METHOD_GET_RESP;
		request.mad_hdr.status = is_on_this_subnet(request.data + DGID_AT) ? 0 : htobe16(UMAD_SA_STATUS_NO_RECORDS << 8);
	}
	umad->status = arrives ? 0 : ETIMEDOUT;
	memcpy(umad->data, &request, sizeof(request));
	return 0;
}
