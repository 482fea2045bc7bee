// Two threads each load, run and unload a module: `pc_unload ROUNDS FIRST.cubin SECOND.cubin KEPT.cubin`.
//
// With -DMODULE=1 or 2 this file is one of those modules. They take turns at the same addresses, and each stalls for
// a reason of its own, so a sample that is given to the wrong one shows. The third module stays loaded.
#if MODULE == 1
extern "C" __global__ void first(float *values) {
    float value = values[threadIdx.x];
    for (int i = 0; i < 100; i++) __nanosleep(1000), value += 1;  // loop of first
    values[threadIdx.x] = value;
}
#elif MODULE == 2
extern "C" __global__ void second(float *values) {
    float value = values[threadIdx.x];
    for (int i = 0; i < 2000; i++) value = __sinf(value) + __cosf(value);  // loop of second
    values[threadIdx.x] = value;
}
#elif MODULE == 3
extern "C" __global__ void kept(float *values) {
    float value = values[threadIdx.x];
    for (int i = 0; i < 10000; i++) value = value * 0.999f + 1.0f;  // loop of kept
    values[threadIdx.x] = value;
}
#else
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

#define CHECK(call) \
    if (CUresult result = (call)) fprintf(stderr, "%s: error %d\n", #call, result), exit(1)

int main(int, char **argv) {
    CUcontext context;
    CUdeviceptr values;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemAlloc(&values, 4096));
    CUmodule stays;
    CUfunction kept;
    CHECK(cuModuleLoad(&stays, argv[4]));
    CHECK(cuModuleGetFunction(&kept, stays, "kept"));
    auto work = [&](int thread) {
        CHECK(cuCtxSetCurrent(context));
        for (int round = 0; round < atoi(argv[1]); round++) {
            int which = (round + thread) % 2;
            CUmodule module;
            CUfunction kernel;
            void *arguments[] = {&values};
            CHECK(cuModuleLoad(&module, argv[2 + which]));
            CHECK(cuModuleGetFunction(&kernel, module, which ? "second" : "first"));
            CHECK(cuLaunchKernel(kernel, 1024, 1, 1, 1024, 1, 1, 0, nullptr, arguments, nullptr));
            CHECK(cuLaunchKernel(kept, 1024, 1, 1, 128, 1, 1, 0, nullptr, arguments, nullptr));
            CHECK(cuCtxSynchronize());
            CHECK(cuModuleUnload(module));
        }
    };
    std::thread one(work, 0), other(work, 1);
    one.join(), other.join();
}
#endif
