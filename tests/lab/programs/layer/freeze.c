/* `freeze` stops a probe as it starts. */
#include "layer.h"
#include <signal.h>
#include <string.h>

__attribute__((constructor)) static void maybe_freeze(int argc, char **argv)
{
	if (argc > 1 && strcmp(argv[1], "probe") == 0 && ASKED("freeze"))
		raise(SIGSTOP);
}
