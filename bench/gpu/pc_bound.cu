// Three kernels, bound by memory, by arithmetic and by a barrier: `pc_bound SECONDS`. With 0, each runs once.
#include <chrono>
#include <cstdlib>

constexpr unsigned ENTRIES = 1u << 28;

__global__ void by_memory(const unsigned *table, unsigned *out) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x, sum = 0;
#pragma unroll 1
    for (int i = 0; i < 64; i++) {
        index = (index * 1664525u + 1013904223u) % ENTRIES;
        unsigned entry = table[index];
        sum = sum * 31 + entry;
    }
    out[threadIdx.x] = sum;
}

__device__ __forceinline__ double step(double value) {
    return value * 0.999 + 0.5;
}

__global__ void by_arithmetic(double *out) {
    double a = out[0], b = out[1], c = out[2], d = out[3];
    for (int i = 0; i < 4096; i++) {
        a = step(a), b = step(b), c = step(c), d = step(d);
    }
    out[4 + threadIdx.x] = a + b + c + d;
}

__global__ void by_barrier(float *out) {
    __shared__ volatile float total;
    float mine = 0;
#pragma unroll 1
    for (int round = 0; round < 64; round++) {
        if (threadIdx.x == 0) {
            for (int i = 0; i < 256; i++) total = total * 0.5f + 1;
        }
        __syncthreads();
        mine += total;
    }
    out[threadIdx.x] = mine;
}

int main(int, char **argv) {
    void *table, *out;
    cudaMalloc(&table, 4ull * ENTRIES);
    cudaMalloc(&out, 1 << 16);
    auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(atof(argv[1]));
    do {
        by_memory<<<2048, 256>>>((unsigned *)table, (unsigned *)out);
        by_arithmetic<<<1024, 1024>>>((double *)out);
        by_barrier<<<264, 1024>>>((float *)out);
    } while (cudaDeviceSynchronize() == cudaSuccess && std::chrono::steady_clock::now() < end);
    return cudaGetLastError();
}
