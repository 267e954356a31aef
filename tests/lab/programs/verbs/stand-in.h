/* A libibverbs for the native cluster: reliable connections. docs/developing.md has the model. */
#pragma once
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>

/* All nodes share this folder. It has each node's sysfs, and a /proc that shows every node's processes. */
#define CLUSTER "/cluster"
#define MAX_GIDS 16
#define MAX_PKEYS 16

#pragma GCC visibility push(hidden)

/* ports.c: any node's ports, as their files in sysfs describe them. */

struct port {
	char node[32], device[IBV_SYSFS_NAME_MAX];
	uint8_t number;
};

struct gid {
	union ibv_gid value;
	enum ibv_gid_type type;
	int vlan;
};

struct port own_port(const struct ibv_context *context, uint8_t number);
bool same_port(const struct port *a, const struct port *b);
/* Reads one line. Fails if the file is missing or empty. */
bool read_text(const char *path, char *text, size_t room);
bool port_text(const struct port *port, const char *file, char *text, size_t room);
double port_number(const struct port *port, const char *file, double otherwise);
bool is_infiniband(const struct port *port);
/* Fails for an empty slot. */
bool port_gid(const struct port *port, int index, struct gid *gid);
uint16_t port_pkey(const struct port *port, int index);
void add_to_counter(const struct port *port, const char *file, uint64_t amount);

/* tables.c: what the NICs know of every process's queue pairs and memory regions. */

#define MAX_RECEIVES 2

/* The sender fills in `done`. */
struct receive {
	struct ibv_sge buffer;
	struct ibv_wc done;
};

struct queue_pair {
	/* This is 0 once the queue pair is destroyed. */
	pid_t process;
	uint32_t domain;
	struct port port;
	struct ibv_qp_attr attr;
	/* The receives form a ring. Those before `filled` have a completion, and those before `polled` are gone. */
	struct receive receives[MAX_RECEIVES];
	_Atomic uint32_t polled, filled, posted;
};

struct region {
	bool is_registered;
	uint32_t domain;
	uint64_t address, iova, length;
	unsigned access;
};

bool open_tables(void);
/* Returns a number for a queue pair, a memory region or a protection domain, which is unique in the cluster. */
uint32_t new_number(void);
struct queue_pair *queue_pair(uint32_t number);
/* Enters a new queue pair, unless its NIC already has `limit` of them in living processes. A negative limit is none. */
bool add_queue_pair(uint32_t number, const struct queue_pair *pair, int limit);
struct region *region(uint32_t key);
/* The address in its owner's memory of a range, or 0 if the key does not grant `access` to it. */
uint64_t translate(uint32_t key, uint32_t domain, uint64_t iova, uint64_t length, unsigned access);

/* paths.c */

struct path {
	/* The rate is 0 if nothing arrives. */
	double gbps;
	/* The size includes the packet's headers. */
	uint32_t largest_packet;
	/* The share of the packets that are lost and sent again. */
	double loss;
};

/* What becomes of the packets that one queue pair sends to another. */
struct path trace_path(uint32_t from, uint32_t to);

/* queues.c and transfers.c */

struct request {
	uint64_t id, local, remote;
	uint32_t length, local_key, remote_key;
	enum ibv_wr_opcode opcode;
	uint64_t addend;
	__be32 immediate;
	bool is_read, is_signalled, is_inline;
	/* These two are set once the request has been sent. */
	enum ibv_wc_status status;
	int64_t due;
};

struct send_queue {
	struct ibv_qp qp;
	struct ibv_qp_cap cap;
	bool signals_all;
	struct send_queue *next;
	/* The requests form a ring. Those before `sent` have their outcome, and those before `retired` are gone.
	 * No request before `awaited` has a completion still to give. */
	struct request *requests;
	uint64_t retired, awaited, sent, posted;
	/* When the NIC gives up on the request that cannot be delivered; 0 if there is none. */
	int64_t gives_up;
	struct path out, back;
	int64_t traced, counted;
	/* How often the partner's address has been looked up. */
	int resolutions;
	/* The partner's /proc/PID/mem. */
	int memory;
	/* What the ports' counters do not show yet. */
	uint64_t bytes_out, bytes_back, packets_out, packets_back;
};

struct completion_queue {
	struct ibv_cq cq;
	struct send_queue *queues;
	/* When the link has sent all that these queues have given it. */
	int64_t busy_until;
};

int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused);
int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *done);
void update_counters(struct send_queue *queue);

/* operations.c: receives, atomics, and their faults. */

int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *first, struct ibv_recv_wr **refused);
/* Gives the completions of the queue pair's receives, and returns how many. */
int poll_receives(const struct ibv_qp *qp, int room, struct ibv_wc *done);
bool takes_a_receive(const struct request *request);
/* The receive that a sender would fill next, or NULL if none is posted. */
struct receive *next_receive(struct queue_pair *pair);
/* Whether either port has this file in its folder `cable/`, and the file lists the request's opcode. */
bool has_fault(const struct queue_pair *own, const char *fault, const struct request *request);
/* These two finish a request on the partner's memory, which is open as `memory`. */
bool fetch_and_add(const struct queue_pair *own, const struct request *request, int memory, uint64_t near, uint64_t far);
void complete_receive(const struct queue_pair *own, const struct request *request, int memory, uint64_t far);

#pragma GCC visibility pop
