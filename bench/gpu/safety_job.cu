// The CUDA jobs of safety_checks.py. The first argument names one.
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>
#include <thread>

// Its warp has ended before the fault is known, so with dumps armed the wait for it succeeds.
__global__ void store(int* to) { *(volatile int*)to = 1; }

__global__ void spin(volatile int* flag) {
    while (!*flag) {}
}

// Not by clock64(), which begins anew when another process faults.
__global__ void work(int us) {
    while (us--) __nanosleep(1000);
}

static cudaStream_t own_stream() {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    return stream;
}

static void time_waits() {
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < 20000; i++) cudaStreamSynchronize(0);
    std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
    printf("%.1f us for each wait\n", took.count() / 20000);
}

// Another thread waits during the capture.
static cudaGraphExec_t captured(cudaStream_t stream) {
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaStream_t other = own_stream();
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    work<<<1, 1, 0, stream>>>(100'000);
    std::thread([=] {
        auto mode = cudaStreamCaptureModeRelaxed;
        cudaThreadExchangeStreamCaptureMode(&mode);
        cudaStreamSynchronize(other);
    }).join();
    printf("the capture gave %s\n", cudaGetErrorName(cudaStreamEndCapture(stream, &graph)));
    cudaGraphInstantiate(&ready, graph, 0);
    return ready;
}

// A kernel that fills the GPU waits for the host, which first waits for something else.
static void crowd() {
    int* flag;
    cudaDeviceProp gpu;
    cudaGetDeviceProperties(&gpu, 0);
    cudaHostAlloc(&flag, 4, cudaHostAllocMapped);
    *flag = 0;
    cudaStream_t other = own_stream();
    spin<<<2 * gpu.multiProcessorCount, gpu.maxThreadsPerMultiProcessor / 2, 0, own_stream()>>>(flag);
    for (int i = 0; i < 100; i++) cudaStreamSynchronize(other);
    *(volatile int*)flag = 1;
}

int main(int, char** arguments) {
    alarm(75), setbuf(stdout, nullptr);
    std::string job = arguments[1];
    if (job == "store-first") store<<<1, 1>>>((int*)8);
    else if (job == "crowd") crowd();
    else if (job == "capture") captured(own_stream());
    else {
        int* memory;
        cudaMalloc(&memory, 4);
        cudaMemset(memory, 0, 4);
        cudaDeviceSynchronize();
        if (job == "spin") spin<<<1, 32>>>(memory), fclose(fopen("ready", "w"));
    }
    if (job == "reset-store") cudaDeviceReset();
    if (job == "store" || job == "reset-store") store<<<1, 1>>>((int*)8);
    if (job == "callback") cudaLaunchHostFunc(own_stream(), [](void*) { sleep(3); }, nullptr);
    if (job == "waits" || job == "callback") time_waits();
    if (job == "queue") {
        for (int i = 0; i < 900; i++) work<<<1, 1>>>(30'000);
        fclose(fopen("ready", "w"));
    }
    if (job == "replay") {
        cudaStream_t stream = own_stream();
        cudaGraphExec_t graph = captured(stream);
        fclose(fopen("ready", "w"));
        while (access("stop", F_OK)) cudaGraphLaunch(graph, stream), cudaStreamSynchronize(stream);
    }
    printf("the wait gave %s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
