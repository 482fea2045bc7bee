// A rocSHMEM job that deadlocks on purpose. check.sh builds it, runs it and holds gpuwhy to the right answer.
//
//     skipped_barrier          PE 1 stays on the host, and the others wait for it at a barrier
//     skipped_barrier misuse   besides, the second wave stays away from that barrier
//
// PE 1 comes after all once the file $ZOO_RELEASE exists, or after five minutes, and the job then ends.
#include <hip/hip_runtime.h>
#include <mpi.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

__global__ void meet(bool misuse, volatile int* released) {
  if (misuse && threadIdx.x >= warpSize)
    while (!*released) {}
  rocshmem_barrier_all_wg();
}

__attribute__((noinline)) static void wait_for_release() {
  const char* path = getenv("ZOO_RELEASE");
  for (int tries = 0; tries < 3000 && !(path && access(path, F_OK) == 0); tries++) usleep(100000);
}

int main(int argc, char** argv) {
  int provided, rank, gpus = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  int* released;
  if (hipGetDeviceCount(&gpus) != hipSuccess || hipSetDevice(rank % gpus) != hipSuccess ||
      hipHostMalloc(&released, sizeof(int), hipHostMallocCoherent) != hipSuccess) {
    fputs("There is no AMD GPU to run on.\n", stderr);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  *released = 0;
  rocshmem_init();

  const bool misuse = argc > 1 && strcmp(argv[1], "misuse") == 0;
  if (rank != 1) meet<<<1, 128>>>(misuse, released);
  printf("zoo: start pe %d\n", rank);
  fflush(stdout);
  if (rank == 1 || misuse) wait_for_release();
  *static_cast<volatile int*>(released) = 1;
  if (rank == 1) meet<<<1, 128>>>(false, released);
  const bool right = hipDeviceSynchronize() == hipSuccess;

  rocshmem_finalize();
  MPI_Finalize();
  puts(right ? "zoo: right result" : "zoo: wrong result");
  return !right;
}
