/* On a lab with GPUs, /etc/ld.so.preload names this library, which restarts `fabric-check worker` with the verbs
 * layer. The layer is not named there itself, since its dlsym would reach every process. */
#include "layer/layer.h"
#include <stdio.h>
#include <string.h>

__attribute__((constructor)) static void restart_worker_with_layer(int argc, char **argv)
{
	if (argc < 2 || strcmp(argv[1], "worker") != 0 || strcmp(basename(argv[0]), "fabric-check") != 0)
		return;
	const char *others = getenv("LD_PRELOAD");
	char *all;

	if (others && strstr(others, LAYER))
		return;
	if (asprintf(&all, "%s %s", LAYER, others ? others : "") >= 0 && setenv("LD_PRELOAD", all, 1) == 0 &&
	    setenv(UNASKED, "1", 1) == 0)
		execv("/proc/self/exe", argv);
	perror("lab: cannot load the verbs layer");
	abort();
}
