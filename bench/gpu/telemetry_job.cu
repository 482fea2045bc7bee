// Jobs whose mark on a GPU's telemetry is known: telemetry_job spin|fault|phases. Each ends by itself.
#include <nvtx3/nvToolsExt.h>

#include <cstring>
#include <unistd.h>

__device__ unsigned long long now() {
  unsigned long long ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

__global__ void await_flag(volatile float *flag, double seconds) {
  for (auto start = now(); *flag == 0 && now() - start < seconds * 1e9;) {}
}

__global__ void burn(float4 *data, unsigned count, double seconds) {
  float a = threadIdx.x * 0.37f, b = blockIdx.x * 1.91f, c = 0.5f, d = 3.3f;
  unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  for (auto start = now(); now() - start < seconds * 1e9; at = (at + gridDim.x * blockDim.x) % count) {
    float4 value = data[at];
    for (int i = 0; i < 64; i++) a = 1.9f - a * a * 0.97f, b = 1.8f - b * b, c = 1.7f - c * c, d = value.x - d * a;
    data[at] = {a, b, c, d};
    a = b = c = d = (at % 1021) * 1e-3f;
  }
}

__global__ void store(float *to) { *to = 1; }

int main(int argc, char **argv) {
  const unsigned count = 1 << 26;
  float4 *data;
  if (argc < 2 || cudaMalloc(&data, count * sizeof *data) || cudaMemset(data, 0, count * sizeof *data)) return 2;
  if (!strcmp(argv[1], "spin")) await_flag<<<132, 256>>>(&data->x, 3.2);
  if (!strcmp(argv[1], "fault")) store<<<1, 1>>>((float *)16);
  if (!strcmp(argv[1], "phases")) {
    nvtxRangePushA("rest"), usleep(2000000), nvtxRangePop();
    nvtxRangePushA("burn"), burn<<<264, 1024>>>(data, count, 3.2), cudaDeviceSynchronize(), nvtxRangePop();
  }
  return cudaDeviceSynchronize() != cudaSuccess;
}
