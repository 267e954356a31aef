/* A site's SPANK plugin with a job prolog, which lists the job ids that it is run for. */
#include <slurm/spank.h>
#include <stdio.h>
#include <stdlib.h>

SPANK_PLUGIN(job_prolog, 1);

int slurm_spank_job_prolog(spank_t spank, int count, char **arguments)
{
	FILE *list = fopen("/tmp/layer/prologs", "a");

	if (!list)
		return -1;
	fprintf(list, "%s\n", getenv("SLURM_JOB_ID"));
	return fclose(list);
}
