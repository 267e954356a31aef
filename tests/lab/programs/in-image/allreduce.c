/* Sums the ranks' numbers, counted from 1, and has every rank print the result. It goes on from "ready" at a line of
 * input, and ends with its input. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	int rank, size, sum;

	setlinebuf(stdout);
	MPI_Init(&argc, &argv);
	/* Under srun, Open MPI 5 can crash in MPI_Init if another rank has already left it and sends a message. */
	puts("ready");
	getchar();
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	int number = rank + 1;
	MPI_Allreduce(&number, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	int status = MPI_Finalize();
	printf("rank %d of %d: sum %d\n", rank, size, sum);
	while (getchar() != EOF)
		;
	return status;
}
