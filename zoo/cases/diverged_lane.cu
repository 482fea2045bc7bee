// Each lane waits for its own slot, and one slot is never filled. The other 31 lanes of that warp
// wait for it before they add up their values.
#include "zoo.h"

constexpr int kSlots = 128, kForgotten = 77;

__global__ void sum_slots(volatile int* slots, int* total) {
  int value;
  while ((value = slots[threadIdx.x]) == 0) {}  // mark: spin
  __syncwarp();
  for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(~0u, value, step);
  if (threadIdx.x % 32 == 0) atomicAdd(total, value);
}

int main(int argc, char** argv) {
  const bool twin = zoo::is_twin(argc, argv);
  volatile int* slots = zoo::mapped(kSlots);
  int* total = zoo::on_device();
  sum_slots<<<1, kSlots>>>(slots, total);

  for (int slot = 0; slot < kSlots; slot++)
    if (twin || slot != kForgotten) slots[slot] = 2;
  if (!twin) zoo::begin_hang([=] { slots[kForgotten] = 2; });
  CHECK(cudaDeviceSynchronize());
  return zoo::finish(zoo::fetch(total) == 2 * kSlots);
}
