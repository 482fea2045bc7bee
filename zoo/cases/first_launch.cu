// A consumer waits for a producer that has never been launched. Loading the producer's code waits
// for running kernels, so it never starts. The twin launches the producer once beforehand.
#include "zoo.h"

__global__ void consume_item(volatile int* ready, int* total) {
  while (*ready == 0) {}
  atomicAdd(total, 1);
}

__global__ void produce_item(volatile int* ready, int* total) {
  atomicAdd(total, 10);
  *ready = 1;
}

int main(int argc, char** argv) {
  const bool twin = zoo::is_twin(argc, argv);
  volatile int* ready = zoo::mapped();
  int* total = zoo::on_device();
  cudaStream_t consumer = zoo::new_stream(), producer = zoo::new_stream();
  if (twin) {
    produce_item<<<1, 1, 0, producer>>>(zoo::mapped(), zoo::on_device());
    CHECK(cudaDeviceSynchronize());
  }

  consume_item<<<1, 1, 0, consumer>>>(ready, total);
  if (!twin) zoo::begin_hang([=] { *ready = 1; });
  produce_item<<<1, 1, 0, producer>>>(ready, total);

  CHECK(cudaDeviceSynchronize());
  return zoo::finish(zoo::fetch(total) == 11);
}
