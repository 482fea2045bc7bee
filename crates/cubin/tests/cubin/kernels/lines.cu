// Inline chains several levels deep, templates, and a function that is really called.
namespace pipeline {
template <typename T> __device__ __forceinline__ T peek(volatile T *flag) { return *flag; }

template <typename T, int Step> __device__ __forceinline__ void wait_until(volatile T *flag, T value) {
  while (peek(flag) < value) {
    __nanosleep(Step);
  }
}

__device__ __forceinline__ float fetch(volatile int *flag, const float *tile) {
  wait_until<int, 20>(flag, 1);
  float first = tile[threadIdx.x];
  wait_until<int, 40>(flag + 1, 2);
  return first + tile[blockIdx.x];
}

__device__ __noinline__ float called(volatile int *flag, const float *tile) {
  return fetch(flag + 8, tile) * atomicAdd((int *)flag, 1);
}
}  // namespace pipeline

template <int Rounds> __global__ void exchange(volatile int *flag, float *tile) {
  for (int round = 0; round < Rounds; round++) {
    tile[round] = pipeline::fetch(flag + round, tile);
    __syncthreads();
  }
  tile[9] = pipeline::called(flag, tile);
}

// The assembler does not name a function anew when it follows another that was called from the same line.
__global__ void one_line(volatile int *flag) {
  while (pipeline::peek(flag) == 0) __nanosleep(500);
}

template __global__ void exchange<1>(volatile int *, float *);
template __global__ void exchange<3>(volatile int *, float *);
