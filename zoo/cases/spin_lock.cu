// A block waits for room in the log while it holds the log's lock. All other blocks spin on the lock.
#include "zoo.h"

constexpr int kBlocks = 16;

__device__ __forceinline__ void acquire_lock(int* lock) {
  while (atomicCAS(lock, 0, 1) != 0) {}  // mark: lock
  __threadfence();
}

__device__ __forceinline__ void release_lock(int* lock) {
  __threadfence();
  atomicExch(lock, 0);
}

__global__ void append_to_log(int* lock, volatile int* length, volatile int* capacity) {
  acquire_lock(lock);
  const int slot = *length;
  while (slot >= *capacity) {}  // mark: holder
  *length = slot + 1;
  release_lock(lock);
}

int main(int argc, char** argv) {
  const bool twin = zoo::is_twin(argc, argv);
  int* lock = zoo::on_device();
  int* length = zoo::on_device();
  volatile int* capacity = zoo::mapped();
  *capacity = twin ? kBlocks : 4;
  append_to_log<<<kBlocks, 1>>>(lock, length, capacity);

  if (!twin) zoo::begin_hang([=] { *capacity = kBlocks; });
  CHECK(cudaDeviceSynchronize());
  return zoo::finish(zoo::fetch(length) == kBlocks);
}
