// A hung job that handles Ctrl-C by finishing its step. The result is right only if the signal came.
#include <csignal>

#include "zoo.h"

static volatile sig_atomic_t interrupted = 0;

__global__ void finish_step(volatile int* ready, int* total) {
  while (*ready == 0) {}
  atomicAdd(total, 1);
}

int main() {
  signal(SIGINT, [](int) { interrupted = 1; });
  volatile int* ready = zoo::mapped();
  int* total = zoo::on_device();
  finish_step<<<2, 64>>>(ready, total);

  zoo::begin_hang([=] { *ready = 1; });
  CHECK(cudaDeviceSynchronize());
  if (!interrupted) fputs("SIGINT never arrived\n", stderr);
  return zoo::finish(interrupted && zoo::fetch(total) == 128);
}
