// __syncthreads() sits in a branch that the last warp does not take. That warp waits for what the
// others do after the barrier. When it gives up and exits, the barrier stops counting it.
#include "zoo.h"

constexpr int kBlocks = 4, kWorkers = 96;

template <bool kAllWarpsSync>
__global__ void reverse_tile(volatile int* give_up, int* total) {
  __shared__ int tile[kWorkers];
  __shared__ volatile int done;
  if (threadIdx.x == 0) done = 0;
  __syncthreads();

  if (threadIdx.x < kWorkers) tile[threadIdx.x] = threadIdx.x;
  if (kAllWarpsSync) __syncthreads();
  if (threadIdx.x < kWorkers) {
    if (!kAllWarpsSync) __syncthreads();  // mark: barrier
    atomicAdd(total, tile[kWorkers - 1 - threadIdx.x]);
    done = 1;
  } else {
    while (done == 0 && *give_up == 0) {}  // mark: spin
  }
}

int main(int argc, char** argv) {
  volatile int* give_up = zoo::mapped();
  int* total = zoo::on_device();
  if (zoo::is_twin(argc, argv)) {
    reverse_tile<true><<<kBlocks, kWorkers + 32>>>(give_up, total);
  } else {
    reverse_tile<false><<<kBlocks, kWorkers + 32>>>(give_up, total);
    zoo::begin_hang([=] { *give_up = 1; });
  }
  CHECK(cudaDeviceSynchronize());
  return zoo::finish(zoo::fetch(total) == kBlocks * kWorkers * (kWorkers - 1) / 2);
}
