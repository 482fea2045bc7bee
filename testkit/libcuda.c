/* A stand-in for libcuda.so.1, for tests and benchmarks. It has no GPU behind it.
 *
 * A kernel that HANGS holds up its stream until a line, or the end, arrives on stdin. Behind it the stand-in
 * blocks where the real driver does: in a synchronisation, a free, a first launch and a full queue.
 * With -DOLD_DRIVER it cannot name a kernel's handle, like drivers before CUDA 12.3, and lacks cuLaunchKernelEx. */
#define _GNU_SOURCE
#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700 };
enum { QUEUE_LENGTH = 1024 };

struct Function {
    char name[256];
    atomic_int loaded;
};

static struct Function functions[64];
static atomic_int function_count, hanging, queued, fault;
static _Atomic(Handle) hanging_stream;
static __thread struct { int active; unsigned behaviour; } capture;

static void *release_on_input(void *unused) {
    for (char byte = 0; byte != '\n' && read(0, &byte, 1) == 1;) {}
    queued = hanging = 0;
    return unused;
}

static int drain(void) {
    while (hanging) usleep(1000);
    return fault;
}

static int holds_up(Handle stream) { return hanging && stream == hanging_stream; }

static int enqueue(unsigned behaviour, Handle stream) {
    if (capture.active) {
        capture.behaviour |= behaviour;
    } else if (holds_up(stream) && ++queued > QUEUE_LENGTH) {
        drain();
    } else if (behaviour == HANGS) {
        pthread_t releaser;
        hanging_stream = stream;
        hanging = 1;
        pthread_create(&releaser, NULL, release_on_input, NULL);
        pthread_detach(releaser);
    } else if (behaviour == FAULTS) {
        /* As on a GPU, the launch itself succeeds. */
        fault = -1;
    }
    return fault > 0 ? fault : 0;
}

static int finish(void) {
    if (drain()) fault = ILLEGAL_ADDRESS;
    return fault;
}

static int launch(struct Function *function, unsigned behaviour, Handle stream) {
    if (!function) return INVALID_VALUE;
    if (!function->loaded) {
        drain();
        function->loaded = 1;
    }
    return enqueue(behaviour, stream);
}

#define LAUNCH(name)                                                                                       \
    int name(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, \
             unsigned behaviour, Handle stream, void **parameters, void **extra) {                          \
        return launch(function, behaviour, stream);                                                         \
    }
LAUNCH(cuLaunchKernel)
LAUNCH(cuLaunchKernel_ptsz)
LAUNCH(cuLaunchCooperativeKernel)

#ifndef OLD_DRIVER
int cuLaunchKernelEx(const struct LaunchConfig *config, Handle function, void **parameters, void **extra) {
    return launch(function, config->shared_bytes, config->stream);
}

int cuFuncGetName(const char **name, struct Function *function) { return *name = function->name, 0; }
#endif

static struct { void (*function)(void *), *data; } callback;

static void *call_back(void *unused) {
    callback.function(callback.data);
    hanging = 0;
    return unused;
}

int cuLaunchHostFunc(Handle stream, void (*function)(void *), void *data) {
    pthread_t thread;
    callback.function = function, callback.data = data;
    hanging_stream = stream;
    hanging = 1;
    return pthread_create(&thread, NULL, call_back, NULL) || pthread_detach(thread);
}

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, int *status) {
    /* Like the real driver, this gives its own functions, whatever a preloaded library exports. */
    const struct { const char *name; void *function; } known[] = {
        {"cuGetProcAddress", cuGetProcAddress_v2},
        {"cuLaunchKernel", flags & 2 ? cuLaunchKernel_ptsz : cuLaunchKernel},
        {"cuModuleGetFunction", cuModuleGetFunction},
        {"cuStreamSynchronize", cuStreamSynchronize},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (!strcmp(name, known[i].name)) return *function = known[i].function, 0;
    return *function = NULL, NOT_FOUND;
}

int cuModuleGetFunction(Handle *handle, Handle module, const char *name) {
    struct Function *function = &functions[function_count++ % 64];
    snprintf(function->name, sizeof function->name, "%s", name);
    return *handle = function, 0;
}

/* The next kernel gets the handle that the first had. */
int cuModuleUnload(Handle module) { return function_count = 0; }
int cuModuleLoadData(Handle *module, const void *image) { return *module = functions, 0; }
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "Stand-in GPU"), 0; }

int cuMemAlloc_v2(void **memory, size_t bytes) { return bytes >> 40 || !(*memory = malloc(bytes)) ? OUT_OF_MEMORY : 0; }
int cuMemFree_v2(void *memory) { return free(memory), finish(); }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes), finish(); }
int cuMemsetD32Async(void *to, unsigned value, size_t count, Handle stream) { return enqueue(FINISHES, stream); }

int cuCtxSynchronize(void) { return finish(); }
int cuStreamSynchronize(Handle stream) { return holds_up(stream) || fault ? finish() : 0; }
int cuStreamQuery(Handle stream) { return holds_up(stream) ? NOT_READY : 0; }

int cuStreamBeginCapture_v2(Handle stream, int mode) { return capture.active = 1, capture.behaviour = 0; }

int cuStreamEndCapture(Handle stream, Handle *graph) {
    *graph = malloc(sizeof(unsigned));
    *(unsigned *)*graph = capture.behaviour;
    return capture.active = 0;
}

int cuGraphInstantiateWithFlags(Handle *executable, Handle graph, unsigned long flags) { return *executable = graph, 0; }
int cuGraphLaunch(Handle executable, Handle stream) { return enqueue(*(unsigned *)executable, stream); }
