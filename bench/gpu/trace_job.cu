// The jobs of trace_checks.py. The first argument names one. Each prints one line of JSON at its end.
#include <cuda.h>
#include <cuda_runtime.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

__global__ void tick() {}

__global__ void spin(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}

static double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

static double host_mib() {
  long pages = 0;
  FILE* file = fopen("/proc/self/statm", "r");
  if (fscanf(file, "%*d %ld", &pages) != 1) exit(1);
  fclose(file);
  return pages / 256.0;
}

static double gpu_mib() {
  size_t free, total;
  cudaMemGetInfo(&free, &total);
  return (total - free) / 1048576.0;
}

// Rounds of 20 launches and 10 graphs of 500 nodes each, with the memory in use after each tenth.
static void run_long(long kernels) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  for (int i = 0; i < 500; i++) tick<<<1, 1, 0, stream>>>();
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiateWithFlags(&executable, graph, 0);
  long made = 0;
  std::string memory;
  for (int tenth = 1; tenth <= 10; tenth++) {
    for (; made < kernels / 10 * tenth; made += 5020) {
      for (int i = 0; i < 20; i++) tick<<<1, 1, 0, stream>>>();
      for (int i = 0; i < 10; i++) cudaGraphLaunch(executable, stream);
      cudaStreamSynchronize(stream);
    }
    memory += (tenth > 1 ? ", [" : "[") + std::to_string(host_mib()) + ", " + std::to_string(gpu_mib()) + "]";
  }
  printf("{\"kernels\": %ld, \"memory\": [%s]}\n", made, memory.c_str());
}

// Eight threads with a context each, which they destroy; and a forked child that exits normally.
static void run_contexts() {
  std::vector<std::thread> threads;
  cuInit(0);
  for (int i = 0; i < 8; i++)
    threads.emplace_back([] {
      CUcontext context;
#if CUDA_VERSION >= 13000
      cuCtxCreate(&context, nullptr, 0, 0);
#else
      cuCtxCreate(&context, 0, 0);
#endif
      for (int launch = 0; launch < 2000; launch++) tick<<<1, 1>>>();
      cuCtxSynchronize();
      cuCtxDestroy(context);
    });
  for (auto& thread : threads) thread.join();
  if (fork() == 0) exit(0);
  wait(nullptr);
  puts("{\"kernels\": 16000}");
}

int main(int argc, char** argv) {
  const std::string job = argv[1];
  if (job == "long") return run_long(atol(argv[2])), cudaGetLastError();
  if (job == "contexts") return run_contexts(), 0;
  tick<<<1, 1>>>();
  spin<<<1, 1>>>(1);
  cudaDeviceSynchronize();
  const double start = now();
  long kernels = 2;
  for (; now() - start < (job == "kill" ? 2.3 : 0.1); kernels++, usleep(1000)) tick<<<1, 1>>>(), cudaDeviceSynchronize();
  // About two seconds, after which it ends by itself.
  if (job == "exit-in-kernel") spin<<<1, 1>>>(4000000000);
  printf("{\"kernels\": %ld, \"seconds\": %f, \"end\": %f}\n", kernels, now() - start, now());
  fflush(stdout);
  if (job == "kill") raise(SIGKILL);
}
