/* The behaviours of GPUs: NAME holds for all of a node's, and NAME.I for rail I's. */
#include "../behaviour.h"
#include "core.h"
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>

#define PATH_SIZE 64

static bool find(const struct gpu *gpu, const char *behaviour, char *path)
{
	snprintf(path, PATH_SIZE, BEHAVIOURS "%s", behaviour);
	if (access(path, F_OK) == 0)
		return true;
	if (!gpu)
		return false;
	snprintf(path, PATH_SIZE, BEHAVIOURS "%s.%d", behaviour, gpu->rail);
	return access(path, F_OK) == 0;
}

bool gpu_behaves(const struct gpu *gpu, const char *behaviour)
{
	char path[PATH_SIZE];

	return find(gpu, behaviour, path);
}

void gpu_trace(const struct gpu *gpu, const char *format, ...)
{
	char path[PATH_SIZE], event[96];
	va_list arguments;
	int log = find(gpu, "gpu-trace", path) ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;

	if (log < 0)
		return;
	va_start(arguments, format);
	vsnprintf(event, sizeof(event), format, arguments);
	va_end(arguments);
	dprintf(log, "gpu=%s uid=%u %s\n", gpu->address, getuid(), event);
	close(log);
}

void gpu_maybe_fail(const struct gpu *gpu)
{
	if (gpu_behaves(gpu, "gpu-crash")) {
		signal(SIGSEGV, SIG_DFL);
		raise(SIGSEGV);
	}
	if (gpu_behaves(gpu, "gpu-hang")) {
		for (;;)
			pause();
	}
}
