// A named barrier counts 256 threads, but the kernel is launched with 128. Nothing can fill it, so
// this hang ends only with the process.
#include "zoo.h"

constexpr int kBlocks = 4, kTile = 256;

__global__ void swap_halves(int* total) {
  __shared__ int tile[kTile];
  tile[threadIdx.x] = 1;
  asm volatile("bar.sync 1, %0;" ::"n"(kTile) : "memory");  // mark: barrier
  atomicAdd(total, tile[threadIdx.x ^ (kTile / 2)]);
}

int main(int argc, char** argv) {
  const bool twin = zoo::is_twin(argc, argv);
  int* total = zoo::on_device();
  swap_halves<<<kBlocks, twin ? kTile : kTile / 2>>>(total);
  if (!twin) zoo::begin_hang([] { _exit(1); });
  CHECK(cudaDeviceSynchronize());
  return zoo::finish(zoo::fetch(total) == kBlocks * kTile);
}
