/* The made-up provider's endpoint and completion queue. What the NIC has written to a GPU shows only after
 * a read of it by loopback, or the end of a receive. */
#include "../gpu/core.h"
#include "provider.h"
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <string.h>
#include <time.h>

/* What the provider keeps in a context while it owns the context. */
#define SCRIBBLE 0xa5
/* One in this many operations is first turned away, as when a queue is full. */
#define TURNED_AWAY 7
#define MAX_PEERS 64
/* With `gives-up`, a write fails once its peer has been out of reach for this many seconds. */
#define PATIENCE 3

struct operation {
	void *context;
	uintptr_t flushes;
};

static struct fi_ops *endpoint_ops;
static struct fi_ops_rma *rma_ops;
static struct fi_ops_tagged *tagged_ops;
static struct fi_ops_cq *queue_ops;
static bool is_enabled, is_broken;
static struct fid_eq *events;
static time_t out_of_reach_since[MAX_PEERS];
static struct operation *given_up[MAX_PEERS];
static int given_up_count;

static void trace(const char *event)
{
	FILE *log = ON("endpoints") ? fopen(BEHAVIOURS "endpoints", "ae") : NULL;

	if (log) {
		fprintf(log, "%s\n", event);
		fclose(log);
	}
}

static bool is_scribbled(const unsigned char *context)
{
	return context[0] == SCRIBBLE && memcmp(context, context + 1, sizeof(struct fi_context2) - 1) == 0;
}

static struct operation *begin(void *context, uintptr_t flushes)
{
	static unsigned count;

	if (++count % TURNED_AWAY == 0)
		return NULL;
	struct operation *operation = malloc(sizeof(*operation));
	if (!operation)
		abort();
	*operation = (struct operation){ context, flushes };
	if (persona->mode & FI_CONTEXT2) {
		REQUIRE(context && !is_scribbled(context), "each operation has a context of its own");
		memset(context, SCRIBBLE, sizeof(struct fi_context2));
	}
	return operation;
}

static void *end(struct operation *operation, bool succeeded)
{
	void *context = operation->context;

	if (persona->mode & FI_CONTEXT2) {
		REQUIRE(is_scribbled(context), "a context is left alone until its operation ends");
		memset(context, 0, sizeof(struct fi_context2));
	}
	if (succeeded && operation->flushes)
		gpu_flush(operation->flushes);
	free(operation);
	return context;
}

static ssize_t started(struct operation *operation, ssize_t status)
{
	if (status)
		end(operation, false);
	return status;
}

/* The tcp provider turns a write away for as long as it cannot connect. */
static ssize_t give_up_in_time(struct operation *operation, fi_addr_t to, ssize_t status)
{
	time_t *since = &out_of_reach_since[to % MAX_PEERS];

	*since = status == -FI_EAGAIN ? *since ?: time(NULL) : 0;
	if (!*since || time(NULL) - *since < PATIENCE || !ON("gives-up") || given_up_count == MAX_PEERS)
		return started(operation, status);
	given_up[given_up_count++] = operation;
	return 0;
}

static ssize_t rma_write(struct fid_ep *endpoint, const void *buffer, size_t length, void *descriptor, fi_addr_t to,
			 uint64_t address, uint64_t key, void *context)
{
	REQUIRE(!ON("no-rma"), "RMA is not used where it is not offered");
	const void *from = local_address(buffer, length, descriptor);
	uint64_t offset = remote_offset(address, key, length);
	struct operation *operation = begin(context, 0);

	if (!operation)
		return -FI_EAGAIN;
	return give_up_in_time(operation, to, rma_ops->write(endpoint, from, length, NULL, to, offset, key, operation));
}

static ssize_t rma_read(struct fid_ep *endpoint, void *buffer, size_t length, void *descriptor, fi_addr_t from,
			uint64_t address, uint64_t key, void *context)
{
	REQUIRE(!ON("no-rma"), "RMA is not used where it is not offered");
	void *to = local_address(buffer, length, descriptor);
	uint64_t offset = remote_offset(address, key, length);
	struct operation *operation = begin(context, own_gpu_memory(key));

	return operation ? started(operation, rma_ops->read(endpoint, to, length, NULL, from, offset, key, operation)) : -FI_EAGAIN;
}

static ssize_t send_tagged(struct fid_ep *endpoint, const void *buffer, size_t length, void *descriptor, fi_addr_t to,
			   uint64_t tag, void *context)
{
	const void *from = local_address(buffer, length, descriptor);
	struct operation *operation = begin(context, 0);

	return operation ? started(operation, tagged_ops->send(endpoint, from, length, NULL, to, tag, operation)) : -FI_EAGAIN;
}

static ssize_t receive_tagged(struct fid_ep *endpoint, void *buffer, size_t length, void *descriptor, fi_addr_t from,
			      uint64_t tag, uint64_t ignore, void *context)
{
	void *to = local_address(buffer, length, descriptor);
	struct operation *operation = begin(context, to == buffer ? 0 : (uintptr_t)buffer);

	return operation ? started(operation, tagged_ops->recv(endpoint, to, length, NULL, from, tag, ignore, operation)) : -FI_EAGAIN;
}

static int bind_endpoint(struct fid *fid, struct fid *to, uint64_t flags)
{
	if (to->fclass != FI_CLASS_EQ)
		return endpoint_ops->bind(fid, to, flags);
	events = (struct fid_eq *)to;
	return 0;
}

static int control_endpoint(struct fid *fid, int command, void *argument)
{
	if (command == FI_ENABLE && !is_enabled)
		trace("enabled");
	is_enabled |= command == FI_ENABLE;
	return endpoint_ops->control(fid, command, argument);
}

static int close_endpoint(struct fid *fid)
{
	REQUIRE(!any_region_is_bound(), "an endpoint's regions are closed before it");
	is_enabled = false;
	events = NULL;
	given_up_count = 0;
	memset(out_of_reach_since, 0, sizeof(out_of_reach_since));
	/* cxi waits for its NIC here, which gives a parent the time to kill a worker that has already answered. */
	if (ON("endpoints"))
		sleep(1);
	trace("closed");
	return endpoint_ops->close(fid);
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t length)
{
	(void)fid, (void)level, (void)value, (void)length;
	if (name != FI_OPT_FI_HMEM_P2P || !(persona->mr_mode & FI_MR_HMEM))
		return -FI_ENOPROTOOPT;
	REQUIRE(!is_enabled, "options are set before the endpoint is enabled");
	return ON("no-p2p") ? -FI_EOPNOTSUPP : 0;
}

void watch_endpoint(struct fid_ep *endpoint)
{
	struct fi_ops *ours;
	struct fi_ops_ep *options, *theirs;
	struct fi_ops_rma *rma;
	struct fi_ops_tagged *tagged;

	TAKE_OVER(endpoint->fid.ops, endpoint_ops, ours);
	ours->bind = bind_endpoint;
	ours->control = control_endpoint;
	ours->close = close_endpoint;
	TAKE_OVER(endpoint->ops, theirs, options);
	options->setopt = set_option;
	TAKE_OVER(endpoint->rma, rma_ops, rma);
	rma->write = rma_write;
	rma->read = rma_read;
	TAKE_OVER(endpoint->tagged, tagged_ops, tagged);
	tagged->send = send_tagged;
	tagged->recv = receive_tagged;
}

bool endpoint_is_enabled(void)
{
	return is_enabled;
}

static ssize_t read_failed_events(struct fid_eq *queue, uint32_t *kind, void *room, size_t length, uint64_t flags)
{
	(void)queue, (void)kind, (void)room, (void)length, (void)flags;
	return -FI_EAVAIL;
}

/* efa fails in this way when it cannot post its own receives. */
static void break_down(void)
{
	static struct fi_ops_eq failed = { .size = sizeof(failed), .read = read_failed_events };

	REQUIRE(events, "an event queue takes the errors that belong to no operation");
	events->ops = &failed;
}

static ssize_t read_queue(struct fid_cq *queue, void *room, size_t count)
{
	if (is_broken)
		break_down();
	if (given_up_count)
		return -FI_EAVAIL;
	struct fi_cq_entry *entries = room;
	ssize_t found = queue_ops->read(queue, room, count);

	for (ssize_t i = 0; i < found; i++)
		entries[i].op_context = end(entries[i].op_context, true);
	return found;
}

static ssize_t read_error(struct fid_cq *queue, struct fi_cq_err_entry *entry, uint64_t flags)
{
	if (given_up_count) {
		entry->op_context = end(given_up[--given_up_count], false);
		entry->err = FI_EHOSTUNREACH;
		return 1;
	}
	ssize_t found = queue_ops->readerr(queue, entry, flags);

	if (found > 0 && entry->op_context)
		entry->op_context = end(entry->op_context, false);
	return found;
}

void watch_queue(struct fid_cq *queue)
{
	struct fi_ops_cq *ours;

	is_broken = ON("breakdown");
	TAKE_OVER(queue->ops, queue_ops, ours);
	ours->read = read_queue;
	ours->readerr = read_error;
}
