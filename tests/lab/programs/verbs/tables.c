/* One file that every process of the cluster maps. Only the pages that are used take memory. */
#include "stand-in.h"
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#define ENTRIES (1 << 20)

static struct tables {
	uint32_t issued;
	struct queue_pair queue_pairs[ENTRIES];
	struct region regions[ENTRIES];
} *tables;

static void map_tables(void)
{
	int file = open(CLUSTER "/verbs", O_RDWR | O_CLOEXEC);
	if (file < 0)
		return;
	if (ftruncate(file, sizeof(*tables)) == 0) {
		void *mapped = mmap(NULL, sizeof(*tables), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

		tables = mapped == MAP_FAILED ? NULL : mapped;
	}
	close(file);
}

bool open_tables(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, map_tables);
	return tables != NULL;
}

/* Queue pairs 0 and 1 are the management ones. */
uint32_t new_number(void)
{
	return 2 + __atomic_fetch_add(&tables->issued, 1, __ATOMIC_SEQ_CST) % (ENTRIES - 2);
}

/* Entry 0 stays empty, and stands for any number that was never issued. */
struct queue_pair *queue_pair(uint32_t number)
{
	return &tables->queue_pairs[number < ENTRIES ? number : 0];
}

static int count_queue_pairs(const struct port *port)
{
	int count = 0;

	for (uint32_t number = 2; number < 2 + tables->issued && number < ENTRIES; number++) {
		const struct queue_pair *pair = queue_pair(number);
		char process[64];

		snprintf(process, sizeof(process), CLUSTER "/proc/%d", pair->process);
		count += pair->process && same_port(&pair->port, port) && access(process, F_OK) == 0;
	}
	return count;
}

bool add_queue_pair(uint32_t number, const struct queue_pair *pair, int limit)
{
	int lock = limit < 0 ? -1 : open(CLUSTER "/verbs", O_RDONLY | O_CLOEXEC);
	bool has_room = limit < 0 || (flock(lock, LOCK_EX) == 0 && count_queue_pairs(&pair->port) < limit);

	if (has_room)
		*queue_pair(number) = *pair;
	if (lock >= 0)
		close(lock);
	return has_room;
}

struct region *region(uint32_t key)
{
	return &tables->regions[key < ENTRIES ? key : 0];
}

uint64_t translate(uint32_t key, uint32_t domain, uint64_t iova, uint64_t length, unsigned access)
{
	const struct region *found = region(key);
	uint64_t offset = iova - found->iova;

	if (!found->is_registered || found->domain != domain || (found->access & access) != access)
		return 0;
	return offset <= found->length && length <= found->length - offset ? found->address + offset : 0;
}
