// The kernel whose hang is recorded in ../recorded. In each block, warps 0 and 1 spin in one function that
// two places call, warp 2 waits on an mbarrier, and warp 3 at a barrier whose id is in a register.
#include "zoo.h"

__device__ __forceinline__ void poll(volatile int* flag) {
  while (*flag == 0) {}
}

__device__ __noinline__ int await_flag(volatile int* flag) {
  poll(flag);
  return *flag;
}

__global__ void __cluster_dims__(2, 1, 1) play_roles(volatile int* flags, int barrier_id, int* total) {
  __shared__ unsigned long long full;
  const unsigned address = __cvta_generic_to_shared(&full), warp = threadIdx.y;
  if (threadIdx.x == 0 && warp == 0) asm volatile("mbarrier.init.shared.b64 [%0], 32;" ::"r"(address));
  __syncthreads();
  if (warp == 0) {
    atomicAdd(total, await_flag(flags));
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  } else if (warp == 1) {
    flags[2] = await_flag(flags + 1);
    asm volatile("bar.arrive %0, 64;" ::"r"(barrier_id));
  } else if (warp == 2) {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }" ::"r"(address));
  } else {
    asm volatile("bar.sync %0, 64;" ::"r"(barrier_id));
    flags[3] = 1;
  }
}

int main() {
  volatile int* flags = zoo::mapped(4);
  int* total = zoo::on_device();
  play_roles<<<2, dim3(32, 4)>>>(flags, 5, total);
  zoo::begin_hang([=] { flags[0] = flags[1] = 1; });
  CHECK(cudaDeviceSynchronize());
  return zoo::finish(zoo::fetch(total) == 64);
}
