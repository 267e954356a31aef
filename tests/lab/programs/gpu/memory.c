/* Device memory. A device pointer leads to pages that nobody may touch, and the bytes are in views behind those. */
#include "core.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define QUOTA ((size_t)16 << 20)
/* gpu-corrupt spares writes shorter than FAR, and goes no deeper than FARTHEST into long ones. */
#define FAR 4096
#define FARTHEST 30000
/* Fewer unchanged bytes than this, in a row, are a coincidence within one write. */
#define GAP 64

enum view { FORBIDDEN, NIC, VISIBLE, STORED, VIEWS };

struct allocation {
	struct allocation *next;
	struct gpu *gpu;
	unsigned char *pages;
	size_t size;
	bool is_in_host;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;

static unsigned char *view(const struct allocation *allocation, enum view which, uintptr_t pointer)
{
	return allocation->pages + which * allocation->size + (pointer - (uintptr_t)allocation->pages);
}

static struct allocation *holder(uintptr_t pointer, size_t size)
{
	for (struct allocation *entry = allocations; entry; entry = entry->next) {
		uintptr_t offset = pointer - (uintptr_t)entry->pages;

		if (offset < entry->size && size <= entry->size - offset)
			return entry;
	}
	return NULL;
}

static size_t room_on(const struct gpu *gpu)
{
	size_t room = QUOTA;

	for (const struct allocation *entry = allocations; entry; entry = entry->next)
		room -= entry->gpu == gpu ? entry->size : 0;
	return room;
}

static uintptr_t add(struct gpu *gpu, size_t size)
{
	unsigned char *pages = mmap(NULL, VIEWS * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		return 0;
	struct allocation *added = malloc(sizeof(*added));
	if (!added || mprotect(pages, size, PROT_NONE) != 0)
		abort();
	*added = (struct allocation){ .next = allocations, .gpu = gpu, .pages = pages, .size = size };
	allocations = added;
	return (uintptr_t)pages;
}

uintptr_t gpu_allocate(struct gpu *gpu, size_t size)
{
	uintptr_t pointer = 0;

	if (gpu_behaves(gpu, "gpu-full"))
		return 0;
	pthread_mutex_lock(&lock);
	if (size <= room_on(gpu))
		pointer = add(gpu, (size + GPU_PAGE - 1) / GPU_PAGE * GPU_PAGE);
	pthread_mutex_unlock(&lock);
	if (pointer)
		gpu_trace(gpu, "allocation size=%zu", size);
	return pointer;
}

static bool remove_matching(const struct gpu *gpu, uintptr_t pointer)
{
	bool found = false;

	pthread_mutex_lock(&lock);
	for (struct allocation **link = &allocations; *link;) {
		struct allocation *entry = *link;

		if (entry->gpu != gpu && (uintptr_t)entry->pages != pointer) {
			link = &entry->next;
			continue;
		}
		*link = entry->next;
		munmap(entry->pages, VIEWS * entry->size);
		free(entry);
		found = true;
	}
	pthread_mutex_unlock(&lock);
	return found;
}

bool gpu_free(uintptr_t pointer)
{
	return remove_matching(NULL, pointer);
}

void gpu_free_all(const struct gpu *gpu)
{
	remove_matching(gpu, 0);
}

bool gpu_locate(uintptr_t pointer, size_t size, struct gpu_range *range)
{
	pthread_mutex_lock(&lock);
	const struct allocation *found = holder(pointer, size);
	if (found && range)
		*range = (struct gpu_range){ .gpu = found->gpu, .nic = view(found, NIC, pointer) };
	pthread_mutex_unlock(&lock);
	return found != NULL;
}

bool gpu_store(uintptr_t pointer, const void *from, size_t size)
{
	pthread_mutex_lock(&lock);
	const struct allocation *found = holder(pointer, size);
	for (enum view which = NIC; found && which < VIEWS; which++)
		memcpy(view(found, which, pointer), from, size);
	pthread_mutex_unlock(&lock);
	return found != NULL;
}

bool gpu_load(void *to, uintptr_t pointer, size_t size)
{
	pthread_mutex_lock(&lock);
	const struct allocation *found = holder(pointer, size);
	if (found)
		memcpy(to, view(found, VISIBLE, pointer), size);
	pthread_mutex_unlock(&lock);
	return found != NULL;
}

/* What differs from the copy calls' stores came from the NIC. Each long stretch of it gets a wrong byte. */
static void corrupt_nic_writes(unsigned char *visible, const unsigned char *stored, size_t size)
{
	for (size_t start = 0; start < size; start++) {
		if (visible[start] == stored[start])
			continue;
		size_t last = start;
		for (size_t at = start; at < size && at - last < GAP; at++)
			last = visible[at] != stored[at] ? at : last;
		if (last - start >= FAR)
			visible[last - start > FARTHEST ? start + FARTHEST : last] ^= 1;
		start = last;
	}
}

void gpu_flush(uintptr_t pointer)
{
	pthread_mutex_lock(&lock);
	const struct allocation *found = holder(pointer, 1);
	if (found) {
		uintptr_t start = (uintptr_t)found->pages;

		memcpy(view(found, VISIBLE, start), view(found, NIC, start), found->size);
		if (gpu_behaves(found->gpu, "gpu-corrupt"))
			corrupt_nic_writes(view(found, VISIBLE, start), view(found, STORED, start), found->size);
	}
	pthread_mutex_unlock(&lock);
}

void gpu_move_to_host(uintptr_t pointer)
{
	pthread_mutex_lock(&lock);
	struct allocation *found = holder(pointer, 1);
	if (found)
		found->is_in_host = true;
	pthread_mutex_unlock(&lock);
}

size_t gpu_bytes_in_vram(const struct gpu *gpu)
{
	size_t bytes = 0;

	pthread_mutex_lock(&lock);
	for (const struct allocation *entry = allocations; entry; entry = entry->next)
		bytes += entry->gpu == gpu && !entry->is_in_host ? entry->size : 0;
	pthread_mutex_unlock(&lock);
	return bytes;
}
