// Healthy: one launch of many waves of blocks, each of which computes for about 60 ms.
#include "zoo.h"

constexpr int kRounds = 4'000'000, kWavesPerSecond = 20, kSharedBytes = 48 << 10;

__host__ __device__ unsigned scramble(unsigned state) {
  for (int round = 0; round < kRounds; round++) {
    state ^= state << 13;
    state ^= state >> 17;
    state ^= state << 5;
  }
  return state;
}

__global__ void search_seeds(volatile int* cancel, int* digests) {
  if (*cancel) return;
  const unsigned digest = scramble(blockIdx.x * blockDim.x + threadIdx.x + 1);
  if (threadIdx.x == 0) digests[blockIdx.x] = digest;
}

int main() {
  // The shared memory only keeps each wave small.
  const int wave = zoo::resident_blocks(search_seeds, 32, kSharedBytes);
  const int blocks = wave * static_cast<int>(kWavesPerSecond * zoo::hang_seconds());
  volatile int* cancel = zoo::mapped();
  int* digests = zoo::on_device(blocks);
  search_seeds<<<blocks, 32, kSharedBytes>>>(cancel, digests);

  zoo::begin_hang([=] { *cancel = 1; });
  CHECK(cudaDeviceSynchronize());
  return zoo::finish(zoo::fetch(digests + wave) == static_cast<int>(scramble(wave * 32 + 1)));
}
