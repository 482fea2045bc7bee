// A kernel traps when it meets a negative length.
#include "zoo.h"

constexpr int kPackets = 256;

__global__ void sum_lengths(const volatile int* lengths, int* total) {
  const int length = lengths[blockIdx.x * blockDim.x + threadIdx.x];
  if (length < 0) __trap();  // mark: trap
  atomicAdd(total, length);
}

int main(int argc, char** argv) {
  int* total = zoo::on_device();
  volatile int* lengths = zoo::mapped(kPackets);
  for (int i = 0; i < kPackets; i++) lengths[i] = 3;
  if (!zoo::is_twin(argc, argv)) {
    lengths[170] = -1;
    zoo::announce();
  }
  sum_lengths<<<kPackets / 64, 64>>>(lengths, total);
  CHECK(cudaDeviceSynchronize());
  return zoo::finish(zoo::fetch(total) == 3 * kPackets);
}
