// What the CUDA cases share: error checks, mapped memory, and the timer that ends a hang.
#pragma once

#include <cuda_runtime.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#define CHECK(call)                                                                   \
  do {                                                                                \
    if (cudaError_t error = (call); error != cudaSuccess) {                           \
      fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorString(error));  \
      exit(1);                                                                        \
    }                                                                                 \
  } while (0)

namespace zoo {

inline bool has_flag(int argc, char** argv, const char* flag) {
  for (int i = 1; i < argc; i++)
    if (strcmp(argv[i], flag) == 0) return true;
  return false;
}

inline bool is_twin(int argc, char** argv) { return has_flag(argc, argv, "--twin"); }

inline double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

inline void sleep(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

inline double hang_seconds() {
  const char* text = getenv("ZOO_HANG_SECONDS");
  return text ? atof(text) : 20;
}

// Zeroed host memory that kernels can reach, so the host needs no driver call to talk to them.
inline volatile int* mapped(size_t count = 1) {
  void* memory;
  CHECK(cudaHostAlloc(&memory, count * sizeof(int), cudaHostAllocMapped));
  return static_cast<int*>(memset(memory, 0, count * sizeof(int)));
}

inline int* on_device(size_t count = 1) {
  int* memory;
  CHECK(cudaMalloc(&memory, count * sizeof(int)));
  CHECK(cudaMemset(memory, 0, count * sizeof(int)));
  CHECK(cudaDeviceSynchronize());
  return memory;
}

inline int fetch(const int* device) {
  int value;
  CHECK(cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

inline cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

template <class Kernel>
int resident_blocks(Kernel kernel, int threads, size_t shared_bytes = 0) {
  int per_sm, sms;
  CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_sm, kernel, threads, shared_bytes));
  CHECK(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
  return per_sm * sms;
}

// Tells the runner that the hang, fault or silence begins.
inline void announce() {
  printf("zoo: start %.3f pid %d\n", now(), getpid());
  fflush(stdout);
}

// Returns after $ZOO_HANG_SECONDS, or sooner if the runner writes to the pipe $ZOO_RELEASE.
inline void wait_for_release() {
  const char* path = getenv("ZOO_RELEASE");
  pollfd pipe{path ? open(path, O_RDWR) : -1, POLLIN, 0};
  const double deadline = now() + hang_seconds();
  for (double left; (left = deadline - now()) > 0;)
    if (poll(&pipe, 1, static_cast<int>(left * 1000) + 1) > 0) break;
}

// Announces a hang, and calls `release` from another thread when it has lasted long enough.
template <class Release>
void begin_hang(Release release) {
  announce();
  std::thread([=] {
    wait_for_release();
    release();
  }).detach();
}

inline int finish(bool right) {
  // A real job goes on after a hang, so give the watcher time to see it resume, or run.
  sleep(1);
  puts(right ? "zoo: right result" : "zoo: wrong result");
  return right ? 0 : 1;
}

}  // namespace zoo
