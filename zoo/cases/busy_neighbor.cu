// One thread waits for a stuck kernel while another keeps launching, so the process looks alive.
#include <atomic>

#include "zoo.h"

__global__ void await_reply(volatile int* reply) {
  while (*reply == 0) {}
}

__global__ void heartbeat(int* beats) { *beats += 1; }

int main(int argc, char** argv) {
  volatile int* reply = zoo::mapped();
  int* beats = zoo::on_device();
  cudaStream_t work = zoo::new_stream(), monitoring = zoo::new_stream();
  // A first launch would block behind the stuck kernel.
  heartbeat<<<1, 1, 0, monitoring>>>(beats);
  CHECK(cudaStreamSynchronize(monitoring));

  std::atomic<bool> done{false};
  int sent = 1;
  std::thread monitor([&] {
    for (; !done; sent++) {
      heartbeat<<<1, 1, 0, monitoring>>>(beats);
      CHECK(cudaStreamSynchronize(monitoring));
      zoo::sleep(0.002);
    }
  });

  await_reply<<<1, 1, 0, work>>>(reply);
  const bool twin = zoo::is_twin(argc, argv);
  if (twin) *reply = 1;
  else zoo::begin_hang([=] { *reply = 1; });
  CHECK(cudaStreamSynchronize(work));
  if (twin) zoo::sleep(zoo::hang_seconds());

  done = true;
  monitor.join();
  return zoo::finish(zoo::fetch(beats) == sent);
}
