// The CUDA jobs of safety_checks.py: `store` faults, `spin` hangs for a minute, `waits` and `callback` time waits.
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>

// Its warp has ended before the fault is known, so with dumps armed the wait for it succeeds.
__global__ void store(int* to) { *(volatile int*)to = 1; }

__global__ void spin(volatile int* flag) {
    while (!*flag) {}
}

int main(int, char** arguments) {
    alarm(60), setbuf(stdout, nullptr);
    std::string job = arguments[1];
    int* memory;
    cudaMalloc(&memory, 4);
    cudaMemset(memory, 0, 4);
    cudaDeviceSynchronize();
    if (job == "store") store<<<1, 1>>>((int*)8);
    if (job == "spin") spin<<<1, 32>>>(memory), fclose(fopen("ready", "w"));
    if (job == "callback") {
        cudaStream_t other;
        cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
        cudaLaunchHostFunc(other, [](void*) { sleep(3); }, nullptr);
    }
    if (job == "waits" || job == "callback") {
        auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < 20000; i++) cudaStreamSynchronize(0);
        std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
        printf("%.1f us for each wait\n", took.count() / 20000);
    }
    printf("the wait gave %s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
