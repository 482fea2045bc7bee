// The waits of the libraries that come with the toolkit.
#include <cooperative_groups.h>

#include <cuda/barrier>
#include <cuda/semaphore>

extern "C" __global__ void grid_sync(int *out) {
  out[blockIdx.x] = 1;
  cooperative_groups::this_grid().sync();
  out[gridDim.x + blockIdx.x] = out[0];
}

extern "C" __global__ void block_barrier(int *out) {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  barrier.arrive_and_wait();
  *out = 1;
}

extern "C" __global__ void atomic_wait(cuda::atomic<int> *flag) { flag->wait(0); }

extern "C" __global__ void semaphore(cuda::binary_semaphore<cuda::thread_scope_device> *lock) { lock->acquire(); }
