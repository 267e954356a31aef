/* One PMIx fence is the least that a step can do to reach all of its nodes. */
#include <pmix.h>

int main(void)
{
	pmix_proc_t me;

	return PMIx_Init(&me, NULL, 0) || PMIx_Fence(NULL, 0, NULL, 0) || PMIx_Finalize(NULL, 0);
}
