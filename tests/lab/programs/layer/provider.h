/* Makes libfabric's tcp provider pass for cxi or efa, and holds fabric-check to the modes of fi_cxi(7) and
 * fi_efa(7). Data still cross the rails. A broken rule aborts the worker, with the rule on its stderr. */
#pragma once
#include "layer.h"
#include <rdma/fi_endpoint.h>

#pragma GCC visibility push(hidden)

struct persona {
	const char *name, *domain_format;
	uint64_t mode;
	int mr_mode;
	uint32_t addr_format;
};

/* provider.c */
extern const struct persona *persona;
extern struct real_fabric {
	int (*getinfo)(uint32_t, const char *, const char *, uint64_t, const struct fi_info *, struct fi_info **);
	struct fi_info *(*dupinfo)(const struct fi_info *);
	int (*fabric)(struct fi_fabric_attr *, struct fid_fabric **, void *);
} real_fi;
/* Gives what to hand out for a symbol of libfabric, or NULL to leave it alone. */
void *disguise(const char *name, void *found, void *(*find)(void *, const char *), void *library);

/* regions.c */
void watch_regions(struct fid_domain *domain);
bool any_region_is_bound(void);
/* Each of these two checks its arguments, and gives what the real provider takes in their place. */
void *local_address(const void *buffer, size_t length, const void *descriptor);
uint64_t remote_offset(uint64_t address, uint64_t key, size_t length);
/* The GPU memory of this process that a key opens, or 0. */
uintptr_t own_gpu_memory(uint64_t key);

/* operations.c */
void watch_endpoint(struct fid_ep *endpoint);
void watch_queue(struct fid_cq *queue);
bool endpoint_is_enabled(void);

#pragma GCC visibility pop

#define REQUIRE(condition, rule)                                                        \
	do {                                                                            \
		if (!(condition)) {                                                     \
			fprintf(stderr, "lab: %s demands that %s\n", persona->name, rule); \
			abort();                                                        \
		}                                                                       \
	} while (0)

/* Points an object at a copy of one of its tables, `ours`, and keeps the original in `theirs`. The header
 * may be older than the library, so the copy takes the table's own size. */
#define TAKE_OVER(table, theirs, ours)                      \
	do {                                                \
		(theirs) = (table);                         \
		(ours) = malloc((theirs)->size);            \
		if (!(ours))                                \
			abort();                            \
		(table) = memcpy((ours), (theirs), (theirs)->size); \
	} while (0)
