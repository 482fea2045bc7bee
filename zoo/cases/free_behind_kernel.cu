// The host frees a buffer before it stops a service kernel. cudaFree waits for every kernel.
#include "zoo.h"

__global__ void serve_until_stopped(volatile int* stop, int* served) {
  while (*stop == 0) {}
  *served = 1;
}

int main(int argc, char** argv) {
  volatile int* stop = zoo::mapped();
  int* served = zoo::on_device();
  int* scratch = zoo::on_device(16 << 20);
  serve_until_stopped<<<1, 1, 0, zoo::new_stream()>>>(stop, served);

  if (zoo::is_twin(argc, argv)) *stop = 1;
  else zoo::begin_hang([=] { *stop = 1; });
  CHECK(cudaFree(scratch));
  *stop = 1;

  CHECK(cudaDeviceSynchronize());
  return zoo::finish(zoo::fetch(served) == 1);
}
