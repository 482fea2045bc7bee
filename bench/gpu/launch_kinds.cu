// Launches kernels in each way that the runtime offers, from two threads.
#include <cstdio>
#include <thread>

constexpr int kRounds = 100, kWays = 4;

__global__ void count(int* total) { atomicAdd(total, 1); }

static void launch_each_way(int* total) {
  void* arguments[] = {&total};
  cudaLaunchConfig_t config{};
  config.gridDim = config.blockDim = dim3(1);
  for (int round = 0; round < kRounds; round++) {
    count<<<1, 1>>>(total);
    count<<<1, 1, 0, cudaStreamPerThread>>>(total);
    cudaLaunchKernelEx(&config, count, total);
    cudaLaunchCooperativeKernel(count, 1, 1, arguments);
  }
  cudaDeviceSynchronize();
}

int main() {
  int *total, launched = 0;
  cudaMalloc(&total, sizeof(int));
  cudaMemcpy(total, &launched, sizeof(int), cudaMemcpyHostToDevice);
  std::thread other(launch_each_way, total);
  launch_each_way(total);
  other.join();
  const cudaError_t status = cudaMemcpy(&launched, total, sizeof(int), cudaMemcpyDeviceToHost);
  printf("%d kernels ran: %s\n", launched, cudaGetErrorString(status));
  return launched != 2 * kRounds * kWays;
}
