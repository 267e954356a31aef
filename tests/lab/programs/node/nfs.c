/* The nodes cannot mount NFS. With `nfs`, fabric-check takes every file system that it asks about for one. */
#include "../behaviour.h"
#include <errno.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

int statfs64(const char *path, struct statfs64 *found)
{
	int status = (int)syscall(SYS_statfs, path, found);

	if (status == 0 && strcmp(program_invocation_short_name, "fabric-check") == 0 && ON("nfs"))
		found->f_type = NFS_SUPER_MAGIC;
	return status;
}
