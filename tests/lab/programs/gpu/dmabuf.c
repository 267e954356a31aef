/* A dma-buf is a memory file that says which device memory it stands for. */
#include "core.h"
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAGIC 0x6675622d616d64

struct export {
	uint64_t magic, pointer, size, offset;
};

int gpu_export(uintptr_t pointer, size_t size, uint64_t offset)
{
	struct export export = { .magic = MAGIC, .pointer = pointer, .size = size, .offset = offset };
	int descriptor = memfd_create("dmabuf", MFD_CLOEXEC);

	if (descriptor >= 0 && write(descriptor, &export, sizeof(export)) != sizeof(export)) {
		close(descriptor);
		return -1;
	}
	return descriptor;
}

int gpu_import(int descriptor, uint64_t offset, size_t size, uintptr_t *pointer)
{
	struct export export;

	if (fcntl(descriptor, F_GETFD) < 0)
		return EBADF;
	if (pread(descriptor, &export, sizeof(export), 0) != sizeof(export) || export.magic != MAGIC)
		return EINVAL;
	if (offset < export.offset || size > export.size || offset - export.offset > export.size - size)
		return EINVAL;
	*pointer = export.pointer + (offset - export.offset);
	return 0;
}
