/* A GPU's file is no DRM device here, so this supplies what amdgpu shows of it in /proc/self/fdinfo. */
#include "../gpu/core.h"
#include "layer.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>

int open64(const char *path, int flags, ...)
{
	const struct gpu *gpu;
	va_list arguments;
	int descriptor;

	if (sscanf(path, "/proc/self/fdinfo/%d", &descriptor) == 1 && (gpu = gpu_opened_as(descriptor)) &&
	    !gpu_behaves(gpu, "no-fdinfo")) {
		int text = memfd_create("fdinfo", MFD_CLOEXEC);

		dprintf(text, "drm-driver:\tamdgpu\ndrm-memory-vram:\t%zu KiB\n", gpu_bytes_in_vram(gpu) >> 10);
		lseek(text, 0, SEEK_SET);
		return text;
	}
	va_start(arguments, flags);
	mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
	va_end(arguments);
	/* lab-node.so has files of its own to supply. */
	int (*next)(const char *, int, ...) = dlsym(RTLD_NEXT, "open64");

	return next(path, flags, mode);
}
