// Linked with lines.cu, so that one cubin has the line tables and strings of two files.
__device__ __forceinline__ int second_inner(volatile int *flag) { return *flag + 1; }

__device__ __forceinline__ int second_outer(volatile int *flag) { return second_inner(flag) * *flag; }

__global__ void second(int *flag) { flag[1] = second_outer(flag); }
