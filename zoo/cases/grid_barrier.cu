// A hand-written grid barrier in a grid twice as large as the GPU can hold at once.
#include "zoo.h"

constexpr int kThreads = 64, kSharedBytes = 48 << 10;

__device__ __forceinline__ void sync_grid(int* arrived, volatile int* give_up) {
  if (threadIdx.x == 0) {
    atomicAdd(arrived, 1);
    const volatile int* count = arrived;
    while (*count < gridDim.x && *give_up == 0) {}  // mark: spin
  }
  __syncthreads();
}

__global__ void two_phase_sum(int* arrived, volatile int* give_up, int* total) {
  extern __shared__ int partial[];
  partial[threadIdx.x] = 1;
  sync_grid(arrived, give_up);
  atomicAdd(total, partial[kThreads - 1 - threadIdx.x]);
}

int main(int argc, char** argv) {
  const bool twin = zoo::is_twin(argc, argv);
  volatile int* give_up = zoo::mapped();
  int* arrived = zoo::on_device();
  int* total = zoo::on_device();
  const int blocks = zoo::resident_blocks(two_phase_sum, kThreads, kSharedBytes) * (twin ? 1 : 2);
  two_phase_sum<<<blocks, kThreads, kSharedBytes>>>(arrived, give_up, total);

  if (!twin) zoo::begin_hang([=] { *give_up = 1; });
  CHECK(cudaDeviceSynchronize());
  return zoo::finish(zoo::fetch(total) == blocks * kThreads);
}
