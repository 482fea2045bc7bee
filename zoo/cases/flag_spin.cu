// The host's loop is off by one, so the last tile is never flagged. One warp spins on the flag, and
// the rest of its block waits for that warp.
#include "zoo.h"

constexpr int kTiles = 8, kThreads = 128;

__device__ __forceinline__ void wait_until_set(volatile int* flag) {
  while (*flag == 0) {}  // mark: spin
}

__device__ __forceinline__ int fetch_tile(volatile int* flags, int tile) {
  wait_until_set(&flags[tile]);  // mark: fetch
  return tile + 1;
}

__global__ void gather_tiles(volatile int* flags, int* total) {
  __shared__ int tile[32];
  if (threadIdx.x < 32) tile[threadIdx.x] = fetch_tile(flags, blockIdx.x);
  __syncthreads();  // mark: barrier
  atomicAdd(total, tile[threadIdx.x % 32]);
}

int main(int argc, char** argv) {
  const bool twin = zoo::is_twin(argc, argv);
  volatile int* flags = zoo::mapped(kTiles);
  int* total = zoo::on_device();
  gather_tiles<<<kTiles, kThreads>>>(flags, total);

  for (int tile = 0; tile < (twin ? kTiles : kTiles - 1); tile++) flags[tile] = 1;
  if (!twin) zoo::begin_hang([=] { flags[kTiles - 1] = 1; });
  CHECK(cudaDeviceSynchronize());
  return zoo::finish(zoo::fetch(total) == kThreads * kTiles * (kTiles + 1) / 2);
}
