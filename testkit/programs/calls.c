/* Makes each kind of call once, and reaches a launch in every way that programs do. */
#include "job.h"

typedef int Find(const char *, void **, int, unsigned long, int *);

static void launch_through(Launch *function, const char *name) {
    CHECK(function && function(kernel(name), 1, 2, 3, 4, 5, 6, FINISHES, NULL, NULL, NULL) == 0);
}

static void set(void *flag) { *(int *)flag = 1; }

int main(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *found, *memory;
    Handle module, graph, executable;
    cuInit(0);
    cuModuleLoadData(&module, "");

    launch_through(cuLaunchKernel, "linked");
    launch_through(cuLaunchKernel_ptsz, "linked_per_thread");
    launch_through(cuLaunchCooperativeKernel, "cooperative");
    launch_through(dlsym(driver, "cuLaunchKernel"), "by_handle");
    launch_through(dlsym(RTLD_DEFAULT, "cuLaunchKernel"), "by_default");
    launch_through(dlsym(RTLD_NEXT, "cuLaunchKernel"), "by_next");
    Find *find = dlsym(driver, "cuGetProcAddress_v2");
    find("cuGetProcAddress", &found, 13000, 0, NULL);
    find = found;
    find("cuLaunchKernel", &found, 13000, 0, NULL);
    launch_through(found, "by_proc_address");
    find("cuLaunchKernel", &found, 13000, 2, NULL);
    launch_through(found, "by_proc_address_per_thread");
    CHECK(find("cuMemAlloc", &found, 13000, 0, NULL) == 500 && !found);

    int (*extended)(const struct LaunchConfig *, Handle, void **, void **) = dlsym(driver, "cuLaunchKernelEx");
    struct LaunchConfig config = {{1, 2, 3}, {4, 5, 6}, FINISHES, STREAM};
    if (extended) extended(&config, kernel("extended"), NULL, NULL);
    cuModuleUnload(module);
    launch_through(cuLaunchKernel, "same_handle_again");

    int called = 0;
    CHECK(cuMemAlloc_v2(&memory, 1ul << 50) == 2 && cuMemAlloc_v2(&memory, 4096) == 0);
    cuMemsetD32Async(memory, 0, 10, STREAM);
    cuMemcpyDtoH_v2(&config, memory, 12);
    cuMemFree_v2(memory);
    cuStreamBeginCapture_v2(STREAM, 0);
    cuStreamEndCapture(STREAM, &graph);
    cuGraphInstantiateWithFlags(&executable, graph, 0);
    cuGraphLaunch(executable, STREAM);
    cuLaunchHostFunc(STREAM, set, &called);
    cuStreamSynchronize(STREAM);
    for (int i = 0; i < 1000; i++) cuStreamQuery(STREAM);
    CHECK(called);
}
