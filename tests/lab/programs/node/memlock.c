/* In a container not even root may lift the memlock limit. With `no-memlock-limit`, fabric-check takes the hard limit
 * for unlimited, as it is on a real node. Nothing that a stand-in registers is really pinned. */
#include "../behaviour.h"
#include "clock.h"
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

static bool is_pretending(void)
{
	return strcmp(program_invocation_short_name, "fabric-check") == 0 && ON("no-memlock-limit");
}

int getrlimit64(__rlimit_resource_t resource, struct rlimit64 *limit)
{
	int status = prlimit64(0, resource, NULL, limit);

	if (status == 0 && resource == RLIMIT_MEMLOCK && is_pretending()) {
		limit->rlim_cur = limit->rlim_cur == limit->rlim_max ? RLIM64_INFINITY : limit->rlim_cur;
		limit->rlim_max = RLIM64_INFINITY;
	}
	return status;
}

int setrlimit64(__rlimit_resource_t resource, const struct rlimit64 *wanted)
{
	struct rlimit64 limit = *wanted;

	if (resource == RLIMIT_MEMLOCK && wanted->rlim_cur == RLIM64_INFINITY && is_pretending()) {
		prlimit64(0, resource, NULL, &limit);
		limit.rlim_cur = limit.rlim_max;
	}
	return prlimit64(0, resource, &limit, NULL);
}

int getrlimit(__rlimit_resource_t resource, struct rlimit *limit)
{
	return getrlimit64(resource, (struct rlimit64 *)limit);
}

int setrlimit(__rlimit_resource_t resource, const struct rlimit *limit)
{
	return setrlimit64(resource, (const struct rlimit64 *)limit);
}

/* The doctor reads the limit from this file. */
int open64(const char *path, int flags, ...)
{
	static const char unlimited[] = "Max locked memory unlimited unlimited bytes\n";
	struct rlimit64 limit;
	va_list rest;

	if (strcmp(path, "/proc/self/limits") == 0 && getrlimit64(RLIMIT_MEMLOCK, &limit) == 0 &&
	    limit.rlim_cur == RLIM64_INFINITY) {
		int file = memfd_create("limits", MFD_CLOEXEC);

		return pwrite(file, unlimited, strlen(unlimited), 0) > 0 ? file : -1;
	}
	/* A clock that is held hides the thread's waits for a CPU from its rate, so they must not explain that rate.
	 * With `idle-cpus` no process has waited, as on a node with cores to spare. */
	if ((strcmp(path, "/proc/thread-self/schedstat") == 0 && clock_lags()) ||
	    (strstr(path, "/schedstat") && ON("idle-cpus"))) {
		int file = memfd_create("schedstat", MFD_CLOEXEC);

		return pwrite(file, "0 0 0\n", 6, 0) > 0 ? file : -1;
	}
	va_start(rest, flags);
	mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
	va_end(rest);
	return openat(AT_FDCWD, path, flags, mode);
}
