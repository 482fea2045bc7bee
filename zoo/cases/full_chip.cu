// Every warp that the GPU can hold waits, and one of them waits for something else than the rest.
// A host thread measures how long a debugger kept the process stopped.
#include <algorithm>
#include <atomic>

#include "zoo.h"

constexpr int kThreads = 1024;

__device__ __forceinline__ void await_halo(volatile int* halo) {
  while (*halo == 0) {}  // mark: halo
}

__device__ __forceinline__ void await_credit(volatile int* credits) {
  while (*credits < 2) {}  // mark: odd
}

__global__ void __launch_bounds__(kThreads, 2)
    exchange_halos(volatile int* halo, volatile int* credits, int* total) {
  const int warp = threadIdx.x / 32;
  if (warp == 0) await_halo(halo);
  if (warp == 3 && blockIdx.x == 7) await_credit(credits);
  __syncthreads();  // mark: barrier
  atomicAdd(total, 1);
}

int main(int argc, char** argv) {
  volatile int* halo = zoo::mapped();
  volatile int* credits = zoo::mapped();
  int* total = zoo::on_device();
  const int blocks = zoo::resident_blocks(exchange_halos, kThreads);
  exchange_halos<<<blocks, kThreads>>>(halo, credits, total);

  std::atomic<bool> done{false};
  double longest = 0;
  std::thread stopwatch([&] {
    while (!done) {
      const double before = zoo::now();
      zoo::sleep(0.02);
      longest = std::max(longest, zoo::now() - before);
    }
  });

  const auto send = [=] {
    *halo = 1;
    *credits = 2;
  };
  if (zoo::is_twin(argc, argv)) send();
  else zoo::begin_hang(send);
  CHECK(cudaDeviceSynchronize());

  done = true;
  stopwatch.join();
  printf("zoo: longest pause %.3f s with %d warps\n", longest, blocks * kThreads / 32);
  return zoo::finish(zoo::fetch(total) == blocks * kThreads);
}
