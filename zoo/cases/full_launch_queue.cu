// The host queues all its work behind a gate before it opens the gate. The launch queue fills
// first, and the host blocks in the launch of a kernel that is innocent.
#include "zoo.h"

constexpr int kSteps = 20000;

__global__ void wait_at_gate(volatile int* open) {
  while (*open == 0) {}
}

__global__ void count_step(int* steps) { *steps += 1; }

int main(int argc, char** argv) {
  volatile int* open = zoo::mapped();
  int* steps = zoo::on_device();
  cudaStream_t stream = zoo::new_stream();
  // A first launch behind the gate would block for another reason.
  count_step<<<1, 1, 0, stream>>>(steps);
  CHECK(cudaStreamSynchronize(stream));

  wait_at_gate<<<1, 1, 0, stream>>>(open);
  if (zoo::is_twin(argc, argv)) *open = 1;
  else zoo::begin_hang([=] { *open = 1; });
  for (int step = 1; step < kSteps; step++) count_step<<<1, 1, 0, stream>>>(steps);
  *open = 1;

  CHECK(cudaStreamSynchronize(stream));
  return zoo::finish(zoo::fetch(steps) == kSteps);
}
