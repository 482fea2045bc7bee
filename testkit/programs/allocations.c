/* Takes GPU memory from the driver, and reports tensors as libraries do: `allocations MODE`. */
#include "job.h"

#define MIB ((size_t)1 << 20)
int cuDevicePrimaryCtxRetain(Handle *context, int device);

static void *take(size_t bytes) {
    void *memory;
    if (cuMemAlloc_v2(&memory, bytes)) exit(1);
    return memory;
}

int main(int argc, char **argv) {
    Handle function = kernel("work"), context;
    if (cuDevicePrimaryCtxRetain(&context, 0)) return 1;
    void *memory;
    if (!strcmp(argv[1], "leak")) {
        for (;;) {
            cuMemFree_v2(take(8 * MIB));
            if (cuMemAlloc_v2(&memory, 16 * MIB)) exit(1);  // mark: leak
            launch(function, FINISHES, STREAM);
        }
    } else if (!strcmp(argv[1], "hold")) {
        take(atoi(argv[2]) * MIB), say("holding"), await_line();
    } else {
        /* It loads a library as Python loads PyTorch, for itself alone. */
        void *library = dlopen(argv[2], RTLD_NOW | RTLD_LOCAL);
        CHECK(library);
        ((void (*)(void))dlsym(library, "allocate"))();
    }
    return 0;
}
