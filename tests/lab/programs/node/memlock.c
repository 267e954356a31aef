/* In a container not even root may lift the memlock limit. With `no-memlock-limit`, fabric-check reads the hard
 * limit as unlimited. Nothing that a stand-in registers is really pinned. */
#include "../behaviour.h"
#include <errno.h>
#include <string.h>
#include <sys/resource.h>

int getrlimit64(__rlimit_resource_t resource, struct rlimit64 *limit)
{
	int status = prlimit64(0, resource, NULL, limit);

	if (status == 0 && resource == RLIMIT_MEMLOCK && strcmp(program_invocation_short_name, "fabric-check") == 0 &&
	    limit->rlim_cur == limit->rlim_max && ON("no-memlock-limit"))
		limit->rlim_cur = limit->rlim_max = RLIM64_INFINITY;
	return status;
}

int getrlimit(__rlimit_resource_t resource, struct rlimit *limit)
{
	return getrlimit64(resource, (struct rlimit64 *)limit);
}
