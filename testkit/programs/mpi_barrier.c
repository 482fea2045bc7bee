/* Ranks of real Open MPI meet in a barrier, in which they spin. Rank 2 is late until the file `go` exists. */
#include "job.h"

extern char ompi_mpi_comm_world[];
int MPI_Init(int *, char ***), MPI_Comm_rank(void *, int *), MPI_Barrier(void *), MPI_Finalize(void);

static volatile sig_atomic_t may_go;

static void look_for_file(int signal) { may_go = access("go", F_OK) == 0; }

int main(int argc, char **argv) {
    int rank;
    CHECK(MPI_Init(&argc, &argv) == 0 && MPI_Comm_rank(ompi_mpi_comm_world, &rank) == 0);
    signal(SIGALRM, look_for_file);
    for (int step = 0; step < 2; step++) {
        /* It calls nothing here, so the frames of the barrier before are still on its stack. */
        if (rank == 2 && step == 1) for (ualarm(900000, 900000); !may_go;) {}
        ualarm(0, 0);
        if (step == 0) launch(kernel("update"), FINISHES, STREAM), cuStreamSynchronize(STREAM);
        MPI_Barrier(ompi_mpi_comm_world);
    }
    return MPI_Finalize();
}
