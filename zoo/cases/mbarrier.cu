// An mbarrier expects the whole producer warp, but only one elected lane arrives. To end the hang
// the other 31 arrive too. Needs sm_90.
#include "zoo.h"

constexpr int kBlocks = 4, kConsumers = 128;

__device__ __forceinline__ void arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ __forceinline__ bool try_wait(unsigned barrier, unsigned parity) {
  unsigned complete;
  asm volatile(
      "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
      : "=r"(complete)
      : "r"(barrier), "r"(parity)
      : "memory");
  return complete;
}

__global__ void run_pipeline(int arrivals, volatile int* give_up, int* total) {
  __shared__ unsigned long long full;
  __shared__ int stage;
  __shared__ volatile int consumed;
  const unsigned barrier = __cvta_generic_to_shared(&full);
  if (threadIdx.x == 0) {
    consumed = 0;
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
  }
  __syncthreads();

  if (threadIdx.x < kConsumers) {
    while (!try_wait(barrier, 0)) {}  // mark: wait
    atomicAdd(total, stage);
    consumed = 1;
  } else {
    const int lane = threadIdx.x - kConsumers;
    if (lane == 0) {
      stage = 5;
      arrive(barrier);
    }
    __syncwarp();
    while (consumed == 0 && *give_up == 0) {}  // mark: spin
    if (lane > 0 && lane < arrivals) arrive(barrier);
  }
}

int main(int argc, char** argv) {
  const bool twin = zoo::is_twin(argc, argv);
  volatile int* give_up = zoo::mapped();
  int* total = zoo::on_device();
  run_pipeline<<<kBlocks, kConsumers + 32>>>(twin ? 1 : 32, give_up, total);
  if (!twin) zoo::begin_hang([=] { *give_up = 1; });
  CHECK(cudaDeviceSynchronize());
  return zoo::finish(zoo::fetch(total) == kBlocks * kConsumers * 5);
}
