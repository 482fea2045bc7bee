// Waits written as one block of assembly with a time hint, whose loops ptxas moves to the kernel's end.
__device__ __forceinline__ void wait(unsigned barrier, unsigned parity) {
  asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1, %2;\n"
               "@p bra DONE; bra AGAIN; DONE: }" ::"r"(barrier), "r"(parity), "r"(10000000));
}

extern "C" __global__ void pipeline(int *out, int rounds) {
  __shared__ unsigned long long stages[2];
  const unsigned full = __cvta_generic_to_shared(stages), empty = full + 8;
#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
    if (threadIdx.x < 32) {
      wait(empty, round & 1);
      out[round] = 1;
    } else {
      wait(full, round & 1);
      atomicAdd(out, round);
    }
  }
  out[threadIdx.x] = 2;
}
