/* Commits a key, passes a fence that collects nothing, then fetches every peer's key on demand.
 * This is the pattern that breaks when something else has used the application's PMIx rank. It ends with its input. */
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>

static void require(pmix_status_t status, const char *call)
{
	if (status == PMIX_SUCCESS)
		return;
	fprintf(stderr, "%s: %s\n", call, PMIx_Error_string(status));
	exit(1);
}

int main(void)
{
	pmix_proc_t me, peer;
	pmix_value_t *found;

	require(PMIx_Init(&me, NULL, 0), "init");
	peer = me;
	peer.rank = PMIX_RANK_WILDCARD;
	require(PMIx_Get(&peer, PMIX_JOB_SIZE, NULL, 0, &found), "get the size");
	uint32_t size = found->data.uint32, sum = 0;

	pmix_value_t number = { .type = PMIX_UINT32, .data.uint32 = me.rank + 1 };
	require(PMIx_Put(PMIX_GLOBAL, "number", &number), "put");
	require(PMIx_Commit(), "commit");
	require(PMIx_Fence(NULL, 0, NULL, 0), "fence");
	for (peer.rank = 0; peer.rank < size; peer.rank++) {
		require(PMIx_Get(&peer, "number", NULL, 0, &found), "get a peer's key");
		sum += found->data.uint32;
	}
	require(PMIx_Fence(NULL, 0, NULL, 0), "last fence");
	require(PMIx_Finalize(NULL, 0), "finalize");
	printf("rank %u of %u: sum %u\n", me.rank, size, sum);
	fflush(stdout);
	while (getchar() != EOF)
		;
	return 0;
}
