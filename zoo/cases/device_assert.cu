// One label is as large as the number of classes, and the kernel asserts that it is smaller.
#include <cassert>

#include "zoo.h"

constexpr int kSamples = 256, kClasses = 8;

__global__ void count_labels(const volatile int* labels, int* counts) {
  const int label = labels[blockIdx.x * blockDim.x + threadIdx.x];
  assert(label < kClasses);  // mark: assert
  atomicAdd(&counts[label], 1);
}

int main(int argc, char** argv) {
  int* counts = zoo::on_device(kClasses);
  volatile int* labels = zoo::mapped(kSamples);
  for (int i = 0; i < kSamples; i++) labels[i] = i % kClasses;
  if (!zoo::is_twin(argc, argv)) {
    labels[170] = kClasses;
    zoo::announce();
  }
  count_labels<<<kSamples / 64, 64>>>(labels, counts);
  CHECK(cudaDeviceSynchronize());
  return zoo::finish(zoo::fetch(counts) == kSamples / kClasses);
}
