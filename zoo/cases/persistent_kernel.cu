// Healthy: one kernel serves requests for the whole run. The host talks to it through mapped
// memory, and makes no driver call meanwhile.
#include "zoo.h"

constexpr int kStop = -1;

__global__ void serve_requests(volatile int* request, volatile int* reply) {
  for (int last = 0, next; (next = *request) != kStop; last = next)
    if (next != last) *reply = 2 * next;
}

int main() {
  volatile int* request = zoo::mapped();
  volatile int* reply = zoo::mapped();
  serve_requests<<<1, 1>>>(request, reply);
  CHECK(cudaGetLastError());

  zoo::announce();
  int asked = 0;
  for (const double end = zoo::now() + zoo::hang_seconds(); zoo::now() < end;) {
    *request = ++asked;
    while (*reply != 2 * asked) zoo::sleep(0.01);
  }
  *request = kStop;
  CHECK(cudaDeviceSynchronize());
  return zoo::finish(*reply == 2 * asked);
}
