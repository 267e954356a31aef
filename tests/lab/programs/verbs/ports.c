/* A port's facts are the files that fabric-check reads, and beside them a folder `cable` that real ports lack. */
#include "stand-in.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

struct port own_port(const struct ibv_context *context, uint8_t number)
{
	struct port port = { .number = number };

	read_text("/etc/hostname", port.node, sizeof(port.node));
	memcpy(port.device, context->device->name, sizeof(port.device));
	return port;
}

bool same_port(const struct port *a, const struct port *b)
{
	return a->number == b->number && strcmp(a->node, b->node) == 0 && strcmp(a->device, b->device) == 0;
}

bool read_text(const char *path, char *text, size_t room)
{
	int file = open(path, O_RDONLY | O_CLOEXEC);
	if (file < 0)
		return false;
	ssize_t length = read(file, text, room - 1);
	close(file);
	if (length > 0 && text[length - 1] == '\n')
		length--;
	text[length > 0 ? length : 0] = '\0';
	return length > 0;
}

static void locate(const struct port *port, const char *file, char *path)
{
	snprintf(path, PATH_MAX, CLUSTER "/%s/sys/class/infiniband/%s/ports/%u/%s", port->node, port->device,
		 port->number, file);
}

bool port_text(const struct port *port, const char *file, char *text, size_t room)
{
	char path[PATH_MAX];

	locate(port, file, path);
	return read_text(path, text, room);
}

static bool table_text(const struct port *port, const char *table, int index, char *text, size_t room)
{
	char file[64];

	snprintf(file, sizeof(file), "%s/%d", table, index);
	return port_text(port, file, text, room);
}

double port_number(const struct port *port, const char *file, double otherwise)
{
	char text[64];

	return port_text(port, file, text, sizeof(text)) ? strtod(text, NULL) : otherwise;
}

bool is_infiniband(const struct port *port)
{
	char text[32];

	return port_text(port, "link_layer", text, sizeof(text)) && strcmp(text, "InfiniBand") == 0;
}

bool port_gid(const struct port *port, int index, struct gid *gid)
{
	char text[64];

	*gid = (struct gid){ .type = IBV_GID_TYPE_IB };
	if (!table_text(port, "gids", index, text, sizeof(text)) || inet_pton(AF_INET6, text, gid->value.raw) != 1)
		return false;
	/* Only a RoCE GID has an interface. That of a VLAN is named as in `eth0.100`. */
	if (table_text(port, "gid_attrs/ndevs", index, text, sizeof(text))) {
		const char *tag = strchr(text, '.');

		gid->vlan = tag ? atoi(tag + 1) : 0;
		bool is_v2 = table_text(port, "gid_attrs/types", index, text, sizeof(text)) && strstr(text, "v2");
		gid->type = is_v2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
	}
	return true;
}

uint16_t port_pkey(const struct port *port, int index)
{
	char text[16];

	return table_text(port, "pkeys", index, text, sizeof(text)) ? strtoul(text, NULL, 16) : 0;
}

/* The number is overwritten in place and never shrinks, so a reader never finds the file empty. */
void add_to_counter(const struct port *port, const char *file, uint64_t amount)
{
	char path[PATH_MAX], text[32] = "";

	locate(port, file, path);
	int counter = open(path, O_RDWR | O_CLOEXEC);
	if (counter < 0)
		return;
	if (flock(counter, LOCK_EX) == 0 && read(counter, text, sizeof(text) - 1) > 0) {
		int length = snprintf(text, sizeof(text), "%" PRIu64 "\n", (uint64_t)strtoull(text, NULL, 10) + amount);

		if (pwrite(counter, text, length, 0) != length)
			abort();
	}
	close(counter);
}
