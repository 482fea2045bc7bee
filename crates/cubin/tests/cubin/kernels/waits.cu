// One kernel for each way to wait. The tests find a kernel's waits by its name.
#define KERNEL extern "C" __global__ void

KERNEL block_barrier(int *out) {
  out[threadIdx.x] = 1;
  __syncthreads();
  out[threadIdx.x + 1] += __syncthreads_count(out[0]);
}

KERNEL named_barrier(int *out, int id, int count) {
  asm volatile("bar.sync 3, 96;" ::: "memory");
  out[0] = 1;
  asm volatile("bar.arrive 4, 64;" ::: "memory");
  out[1] = 1;
  asm volatile("bar.sync %0, %1;" ::"r"(id + threadIdx.y), "r"(count + threadIdx.y) : "memory");
  out[2] = 1;
  asm volatile("bar.sync %0, 1024;" ::"r"(out[8]) : "memory");
  out[3] = 1;
  asm volatile("bar.sync 15, %0;" ::"r"(out[9]) : "memory");
  out[4] = 1;
  asm volatile("bar.sync %0;" ::"r"(out[10]) : "memory");
  out[5] = 1;
  asm volatile("barrier.sync 7;" ::: "memory");
  out[6] = 1;
}

KERNEL warp_sync(int *out) {
  if (out[threadIdx.x]) {
    __syncwarp(out[64]);
    out[threadIdx.x] = __shfl_sync(0xffff, out[65 + threadIdx.x], 3);
  }
  __syncwarp();
  out[threadIdx.x + 128] = 1;
}

KERNEL global_spin(volatile int *flag, int *out) {
  while (flag[threadIdx.x] == 0) {
  }
  *out = 1;
}

KERNEL backoff_spin(int *flag, int *out) {
  int seen;
  do {
    __nanosleep(100);
    asm volatile("ld.acquire.sys.b32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
  } while (seen < 5);
  *out = seen;
}

KERNEL atomic_spin(int *flag) {
  while (atomicAdd(flag, 0) < gridDim.x) {
  }
}

KERNEL timed_spin(volatile int *flag) {
  long long start = clock64();
  while (*flag == 0) {
    if (clock64() - start > 1000000000000) __trap();
  }
}

KERNEL shared_spin(int *out) {
  __shared__ volatile int flag[32];
  if (threadIdx.x == 99) flag[out[1]] = 1;
  while (flag[threadIdx.y] == 0) {
  }
  *out = 1;
}

KERNEL cas_lock(int *lock) {
  while (atomicCAS(lock, 0, 1) != 0) {
  }
}

KERNEL exchange_lock(int *lock) {
  while (atomicExch(lock, 1) != 0) {
  }
}

KERNEL shared_lock(int *out) {
  __shared__ int lock;
  while (atomicCAS(&lock, 0, 1) != 0) {
  }
  *out = 1;
}

// Loops that work are not waits, although they load and branch backwards.
KERNEL busy_sum(const float *in, float *out, int n) {
  __shared__ float tile[256];
  tile[threadIdx.x] = in[threadIdx.x];
  float sum = 0;
#pragma unroll 1
  for (int i = 0; i < n; i++) sum += tile[i & 255];
#pragma unroll 1
  for (int i = 0; i < n; i++) sum += ((const volatile float *)in)[i];
#pragma unroll 1
  for (int i = 0; i < n; i++) sum += in[i];
  *out = sum;
}

KERNEL busy_search(const int *next, int *out) {
  __shared__ int keys[256];
  keys[threadIdx.x] = next[threadIdx.x];
  int at = threadIdx.x;
#pragma unroll 1
  while (keys[at] != 7) at++;
#pragma unroll 1
  while (next[at] != 0) at = next[at];
  *out = at;
}

#if __CUDA_ARCH__ >= 800
KERNEL mbarrier_test(int *out) {
  __shared__ unsigned long long stages[4];
  unsigned at = __cvta_generic_to_shared(&stages[out[threadIdx.x]]);
  asm volatile("mbarrier.init.shared.b64 [%0], 33;" ::"r"(at));
  asm volatile("{ .reg .pred p; .reg .b64 s; mbarrier.arrive.shared.b64 s, [%0];\n"
               "L: mbarrier.test_wait.shared.b64 p, [%0], s; @!p bra L; }" ::"r"(at) : "memory");
  *out = 1;
}
#endif

#if __CUDA_ARCH__ >= 900
KERNEL mbarrier_try(int *out) {
  __shared__ unsigned long long stages[4];
  unsigned at = __cvta_generic_to_shared(&stages[out[threadIdx.x]]);
  asm volatile("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0+8], %1; @!p bra L; }" ::"r"(at),
               "r"(out[1]) : "memory");
  *out = 1;
  at = __cvta_generic_to_shared(&stages[2]);
  asm volatile("{ .reg .pred p; M: mbarrier.try_wait.parity.shared.b64 p, [%0], 1, 9999; @!p bra M; }" ::"r"(at)
               : "memory");
  *out = 2;
}

KERNEL cluster_barrier(int *out) {
  out[threadIdx.x] = 1;
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  out[threadIdx.x + 1] = 2;
}

KERNEL dependent_launch(int *out) {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  *out = 1;
}
#endif

// The usual software grid barrier.
KERNEL grid_barrier(unsigned *arrived) {
  if (threadIdx.x == 0) {
    atomicAdd(arrived, 1);
    while (*(volatile unsigned *)arrived < gridDim.x) {
    }
  }
}

// The flag is not volatile, so the compiler reads it once.
KERNEL endless_loop(int *flag) {
  int seen = *flag;
  while (seen == 0) asm volatile("pmevent 1;");
}

KERNEL sleep_loop(long long cycles) {
  long long start = clock64();
  while (clock64() - start < cycles) {
  }
}

KERNEL busy_update(unsigned *value) {
  unsigned seen = *value, assumed;
#pragma unroll 1
  do {
    assumed = seen;
    seen = atomicCAS(value, assumed, assumed * 3 + 1);
  } while (seen != assumed);
}

KERNEL barrier_then_spin(volatile int *flag) {
  __syncthreads();
  while (*flag == 0) {
  }
}
