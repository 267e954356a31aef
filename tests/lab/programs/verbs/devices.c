/* Listing, opening and querying devices. */
#include "stand-in.h"
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#undef ibv_query_port

struct context {
	struct ibv_context context;
	struct ibv_device device;
	char events[PATH_MAX];
};

static void device_file(const struct ibv_device *device, char *path)
{
	snprintf(path, PATH_MAX, "/dev/infiniband/%s", device->dev_name);
}

/* As in libibverbs, a device is not listed if its file is missing. */
static struct ibv_device *describe(const char *folder)
{
	struct ibv_device *device = calloc(1, sizeof(*device));
	char path[PATH_MAX];

	if (!device)
		abort();
	device->node_type = IBV_NODE_CA;
	snprintf(device->dev_name, sizeof(device->dev_name), "%s", strrchr(folder, '/') + 1);
	snprintf(device->dev_path, sizeof(device->dev_path), "%s", folder);
	snprintf(path, sizeof(path), "%s/ibdev", folder);
	bool is_named = read_text(path, device->name, sizeof(device->name));
	snprintf(device->ibdev_path, sizeof(device->ibdev_path), "/sys/class/infiniband/%s", device->name);
	device_file(device, path);
	if (is_named && access(path, F_OK) == 0)
		return device;
	free(device);
	return NULL;
}

struct ibv_device **ibv_get_device_list(int *count)
{
	glob_t found = { 0 };
	int listed = 0;

	glob("/sys/class/infiniband_verbs/uverbs*", 0, NULL, &found);
	struct ibv_device **list = calloc(found.gl_pathc + 1, sizeof(*list));
	if (!list)
		abort();
	for (size_t i = 0; i < found.gl_pathc; i++) {
		list[listed] = describe(found.gl_pathv[i]);
		listed += list[listed] != NULL;
	}
	globfree(&found);
	if (count)
		*count = listed;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	for (struct ibv_device **device = list; *device; device++)
		free(*device);
	free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

/* A test announces an event by writing its type and its port to every pipe in the device's folder `events`. */
static int listen_for_events(struct context *opened)
{
	snprintf(opened->events, sizeof(opened->events), "%s/events/%u", opened->device.ibdev_path, new_number());
	return mkfifo(opened->events, 0600) == 0 ? open(opened->events, O_RDWR | O_CLOEXEC) : -1;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	char path[PATH_MAX];

	device_file(device, path);
	int file = open_tables() ? open(path, O_RDWR | O_CLOEXEC) : -1;
	if (file < 0)
		return NULL;
	/* Partners write to this process's memory, which Yama would allow only to its ancestors. */
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	struct context *opened = calloc(1, sizeof(*opened));
	if (!opened)
		abort();
	opened->device = *device;
	opened->context = (struct ibv_context){
		.device = &opened->device,
		.ops = { .post_send = post_send, .post_recv = post_recv, .poll_cq = poll_cq },
		.cmd_fd = file,
		.async_fd = listen_for_events(opened),
		.num_comp_vectors = 1,
	};
	return &opened->context;
}

int ibv_close_device(struct ibv_context *context)
{
	struct context *opened = (struct context *)context;

	unlink(opened->events);
	close(context->async_fd);
	close(context->cmd_fd);
	free(opened);
	return 0;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	uint8_t record[2];

	if (read(context->async_fd, record, sizeof(record)) != sizeof(record))
		return -1;
	*event = (struct ibv_async_event){ .event_type = record[0], .element.port_num = record[1] };
	return 0;
}

// cppcheck-suppress constParameter ; the signature is libibverbs'
void ibv_ack_async_event(struct ibv_async_event *event)
{
	(void)event;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	struct port port = own_port(context, 1);

	*attr = (struct ibv_device_attr){ .atomic_cap = port_number(&port, "cable/atomic_cap", IBV_ATOMIC_HCA) };
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *compatible)
{
	struct ibv_port_attr *attr = (struct ibv_port_attr *)compatible;
	struct port port = own_port(context, number);

	attr->state = port_number(&port, "state", IBV_PORT_NOP);
	if (attr->state == IBV_PORT_NOP)
		return EINVAL;
	attr->max_mtu = IBV_MTU_4096;
	attr->active_mtu = IBV_MTU_4096;
	while (attr->active_mtu > IBV_MTU_256 && 128 << attr->active_mtu > port_number(&port, "cable/mtu", 0))
		attr->active_mtu--;
	attr->gid_tbl_len = MAX_GIDS;
	attr->pkey_tbl_len = is_infiniband(&port) ? MAX_PKEYS : 1;
	attr->lid = port_number(&port, "lid", 0);
	attr->sm_lid = port_number(&port, "sm_lid", 0);
	attr->link_layer = is_infiniband(&port) ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
	attr->flags = port_number(&port, "cable/grh_required", !is_infiniband(&port)) ? IBV_QPF_GRH_REQUIRED : 0;
	return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t number, int index, __be16 *key)
{
	struct port port = own_port(context, number);

	*key = htobe16(port_pkey(&port, index));
	return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *table, size_t room, uint32_t flags,
			     size_t size)
{
	size_t filled = 0;
	struct gid gid;

	if (flags || size != sizeof(*table))
		return -EINVAL;
	for (struct port port = own_port(context, 1); port_number(&port, "state", 0); port.number++) {
		for (int index = 0; index < MAX_GIDS; index++) {
			if (!port_gid(&port, index, &gid))
				continue;
			if (filled == room)
				return -EINVAL;
			table[filled++] = (struct ibv_gid_entry){
				.gid = gid.value, .gid_index = index, .port_num = port.number, .gid_type = gid.type
			};
		}
	}
	return filled;
}
