// Four consumer warps meet at a named barrier whose count includes the producer warp, which never
// goes there. To end the hang the producer arrives after all.
#include "zoo.h"

constexpr int kBlocks = 4, kConsumers = 128, kThreads = kConsumers + 32;

template <int kCount>
__global__ void reduce_stage(volatile int* give_up, int* total) {
  __shared__ int stage[kConsumers];
  __shared__ volatile int consumed;
  if (threadIdx.x == 0) consumed = 0;
  __syncthreads();

  if (threadIdx.x < kConsumers) {
    stage[threadIdx.x] = threadIdx.x;
    asm volatile("bar.sync 1, %0;" ::"n"(kCount) : "memory");  // mark: barrier
    atomicAdd(total, stage[kConsumers - 1 - threadIdx.x]);
    consumed = 1;
  } else {
    while (consumed == 0 && *give_up == 0) {}  // mark: spin
    __syncwarp();
    if (kCount > kConsumers) asm volatile("bar.arrive 1, %0;" ::"n"(kCount) : "memory");
  }
}

int main(int argc, char** argv) {
  volatile int* give_up = zoo::mapped();
  int* total = zoo::on_device();
  if (zoo::is_twin(argc, argv)) {
    reduce_stage<kConsumers><<<kBlocks, kThreads>>>(give_up, total);
  } else {
    reduce_stage<kThreads><<<kBlocks, kThreads>>>(give_up, total);
    zoo::begin_hang([=] { *give_up = 1; });
  }
  CHECK(cudaDeviceSynchronize());
  return zoo::finish(zoo::fetch(total) == kBlocks * kConsumers * (kConsumers - 1) / 2);
}
