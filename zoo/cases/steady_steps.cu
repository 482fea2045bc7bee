// Healthy: short steps. Nearly all its time is inside a wait, so that is where a SIGSTOP finds it.
#include "zoo.h"

constexpr int kSteps = 50;

__global__ void relax(int* steps) {
  for (const long long start = clock64(); clock64() - start < 40'000'000;) {}
  *steps += 1;
}

int main() {
  int* steps = zoo::on_device();
  for (int step = 0; step < kSteps; step++) {
    relax<<<1, 1>>>(steps);
    if (step == 2) zoo::announce();
    CHECK(cudaDeviceSynchronize());
  }
  return zoo::finish(zoo::fetch(steps) == kSteps);
}
