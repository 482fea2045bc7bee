/* A stand-in for libcuda.so.1, for tests and benchmarks. It has no GPU behind it.
 *
 * A kernel that HANGS holds up its stream until a line, or the end, arrives on stdin. Behind it the stand-in
 * blocks where the real driver does: in a synchronisation, a free, a first launch and a full queue.
 * Work that LASTS some time, and asynchronous copies, are in timed.h. Streams and events are in streams.h,
 * and progress counters in counters.h.
 * A kernel that FAULTS gives an illegal address, or the error whose number is in STANDIN_FAULT.
 * With -DOLD_DRIVER it cannot name a kernel's handle, like drivers before CUDA 12.3, and lacks cuLaunchKernelEx. */
#define _GNU_SOURCE
#include "driver.h"
#include "inside.h"

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700 };
enum { QUEUE_LENGTH = 1024 };

#include "timed.h"
#include "counters.h"

struct Function {
    char name[256];
    atomic_int loaded;
};

static struct Function functions[128];
static atomic_int function_count, hanging, holds_up_all, queued, fault;
static _Atomic(Handle) hanging_stream;

struct Task {
    Handle stream;
    int (*step)(void *, int);
    void *data;
    int has_begun;
};

struct Graph {
    unsigned behaviour, task_count;
    uint64_t ns;
    struct Task tasks[16];
};

static __thread struct { int active; struct Graph graph; } capture;
__thread _Atomic uint64_t *standin_open_end;
static struct Task tasks[QUEUE_LENGTH];
static atomic_int task_count;
static pthread_mutex_t task_lock = PTHREAD_MUTEX_INITIALIZER;

pthread_mutex_t standin_driver_lock = PTHREAD_MUTEX_INITIALIZER;
void (*standin_on_work)(const struct Work *), (*standin_on_unload)(void);

void (*standin_on_resource)(int, const void *);

int standin_is_hanging(void) { return hanging; }
int standin_is_capturing(void) { return capture.active; }

static int is_among(Handle stream, int count) {
    for (int i = 0; i < count; i++)
        if (tasks[i].stream == stream) return 1;
    return 0;
}

static int has_tasks(Handle stream) {
    if (!task_count) return 0;
    pthread_mutex_lock(&task_lock);
    int found = is_among(stream, task_count);
    pthread_mutex_unlock(&task_lock);
    return found;
}

static void *run_tasks(void *unused) {
    for (;; usleep(2000)) {
        pthread_mutex_lock(&task_lock);
        for (int i = 0; i < task_count && standin_now() >= timed.empty_at; i++) {
            if (is_among(tasks[i].stream, i) || !tasks[i].step(tasks[i].data, !tasks[i].has_begun++)) continue;
            memmove(&tasks[i], &tasks[i + 1], (task_count - i - 1) * sizeof *tasks);
            task_count--;
            i--;
        }
        pthread_mutex_unlock(&task_lock);
    }
    return unused;
}

void standin_run(Handle stream, int (*step)(void *, int), void *data) {
    static pthread_t runner;
    if (capture.active) {
        capture.graph.tasks[capture.graph.task_count++] = (struct Task){stream, step, data};
        return;
    }
    while (task_count == QUEUE_LENGTH) usleep(1000);
    pthread_mutex_lock(&task_lock);
    if (!runner) pthread_create(&runner, NULL, run_tasks, NULL);
    tasks[task_count++] = (struct Task){stream, step, data};
    pthread_mutex_unlock(&task_lock);
}

static void *release_on_input(void *unused) {
    for (char byte = 0; byte != '\n' && read(0, &byte, 1) == 1;) {}
    queued = holds_up_all = hanging = 0;
    return unused;
}

__attribute__((noinline)) static void spin(void) {
    volatile unsigned long long scratch[1024];
    scratch[0] = scratch[1023] = standin_now();
}

/* With STANDIN_SPINS it spins and rewrites much of its stack, as the real driver does by default. */
static int drain(void) {
    while (hanging && getenv("STANDIN_SPINS")) spin();
    while (hanging) usleep(1000);
    return fault;
}

static int holds_up(Handle stream) { return hanging && (stream == hanging_stream || holds_up_all); }

static void hang(Handle stream) {
    pthread_t releaser;
    hanging_stream = stream;
    hanging = 1;
    pthread_create(&releaser, NULL, release_on_input, NULL);
    pthread_detach(releaser);
}

static int enqueue(unsigned behaviour, struct Work work) {
    Handle stream = work.stream;
    if (behaviour >= LASTS) work.ns = (behaviour - LASTS) * 1000ull, behaviour = FINISHES;
    if (capture.active) {
        capture.graph.behaviour |= behaviour, capture.graph.ns += work.ns;
        return 0;
    } else if (holds_up(stream) && ++queued > QUEUE_LENGTH) {
        drain();
    } else if (behaviour == HANGS) {
        hang(stream);
    } else if (behaviour == FAULTS) {
        /* As on a GPU, the launch itself succeeds. */
        fault = -1;
    }
    work.is_held_up = holds_up(stream);
    if (work.ns) schedule(&work);
    count_work(behaviour, &work);
    if (standin_on_work) work.end_ns = standin_open_end, standin_on_work(&work);
    return fault > 0 ? fault : 0;
}

static int finish(void) {
    sleep_until(timed.empty_at);
    while (task_count) usleep(1000);
    if (drain()) fault = getenv("STANDIN_FAULT") ? atoi(getenv("STANDIN_FAULT")) : ILLEGAL_ADDRESS;
    advance_counters(hanging);
    return fault;
}

#include "streams.h"

static int launch(struct Function *function, const struct LaunchConfig *config) {
    if (!function) return INVALID_VALUE;
    if (!function->loaded) {
        drain();
        function->loaded = 1;
    }
    return enqueue(config->shared_bytes, (struct Work){KERNEL, config->stream, function->name, config});
}

#define LAUNCH(name)                                                                                       \
    int name(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, \
             unsigned behaviour, Handle stream, void **parameters, void **extra) {                          \
        return launch(function, &(struct LaunchConfig){{gx, gy, gz}, {bx, by, bz}, behaviour, stream});     \
    }
LAUNCH(cuLaunchKernel)
LAUNCH(cuLaunchKernel_ptsz)
LAUNCH(cuLaunchCooperativeKernel)

#ifndef OLD_DRIVER
int cuLaunchKernelEx(const struct LaunchConfig *config, Handle function, void **parameters, void **extra) {
    return launch(function, config);
}

int cuFuncGetName(const char **name, struct Function *function) { return *name = function->name, 0; }
#endif

static struct { void (*function)(void *), *data; int is_behind_kernel; } callback;

static void *call_back(void *unused) {
    while (callback.is_behind_kernel && hanging) usleep(1000);
    callback.function(callback.data);
    hanging = 0;
    return unused;
}

int cuLaunchHostFunc(Handle stream, void (*function)(void *), void *data) {
    pthread_t thread;
    callback.function = function, callback.data = data, callback.is_behind_kernel = hanging;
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
    struct Function *function = &functions[function_count++ % 128];
    snprintf(function->name, sizeof function->name, "%s", name);
    return *handle = function, 0;
}

/* The next kernel gets the handle that the first had. */
int cuModuleUnload(Handle module) {
    pthread_mutex_lock(&standin_driver_lock);
    if (standin_on_unload) standin_on_unload();
    function_count = 0;
    return pthread_mutex_unlock(&standin_driver_lock);
}

int cuInit(unsigned flags) {
    static atomic_int started;
    const char *tool = getenv("CUDA_INJECTION64_PATH");
    void *library = tool && !started++ ? dlopen(tool, RTLD_NOW) : NULL;
    if (library) ((int (*)(void))dlsym(library, "InitializeInjection"))();
    return 0;
}

/* With STANDIN_GB10, it is that platform under the CUDA version that the variable holds. */
int cuDriverGetVersion(int *version) { return *version = atoi(getenv("STANDIN_GB10") ?: "13000"), 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int is_major = attribute == 75;
    return *value = getenv("STANDIN_GB10") ? (is_major ? 12 : 1) : (is_major ? 9 : 0), 0;
}

static int resource(int id, const void *image) { return standin_on_resource ? standin_on_resource(id, image), 0 : 0; }

/* With STANDIN_SLOW_CONTEXT, it returns once stdin has something to read. With STANDIN_NO_CONTEXT, it fails. */
int cuDevicePrimaryCtxRetain(Handle *context, int device) {
    if (getenv("STANDIN_SLOW_CONTEXT")) getchar();
    if (getenv("STANDIN_NO_CONTEXT")) return OUT_OF_MEMORY;
    return *context = counters.context, resource(1, NULL);
}

int cuDevicePrimaryCtxRelease_v2(int device) { return resource(2, NULL); }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *flags = 0, *active = 1, 0; }
int cuCtxSetCurrent(Handle context) { return 0; }
int cuModuleLoadData(Handle *module, const void *image) { return *module = functions, resource(6, image); }
int cuDeviceGetCount(int *count) { return *count = atoi(getenv("STANDIN_GPUS") ?: "1"), 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "Stand-in GPU"), 0; }

/* Tests that run at once share no GPU, unless they give the same 16 characters as STANDIN_UUID. */
int cuDeviceGetUuid(char *uuid, int device) { return getenv("STANDIN_UUID") ? memcpy(uuid, getenv("STANDIN_UUID"), 16), 0 : INVALID_VALUE; }

int cuDeviceGetUuid_v2(char *uuid, int device) { return memcpy(uuid, getenv("STANDIN_UUID") ?: "a stand-in's GPU", 16), 0; }
int cuCtxGetCurrent(Handle *context) { return *context = functions, 0; }
int cuCtxGetDevice(int *device) { return *device = 0; }

/* It has STANDIN_MIB of memory, of which others hold STANDIN_TAKEN_MIB. */
static atomic_size_t allocated;
static size_t mebibytes(const char *name, size_t usual) { return (getenv(name) ? atol(getenv(name)) : usual) << 20; }

int cuMemGetInfo_v2(size_t *left, size_t *capacity) {
    size_t taken = mebibytes("STANDIN_TAKEN_MIB", 0) + allocated;
    *capacity = mebibytes("STANDIN_MIB", 1 << 20);
    return *left = taken < *capacity ? *capacity - taken : 0, 0;
}

/* It takes 3 ms for each GiB. */
int cuMemAlloc_v2(void **memory, size_t bytes) {
    size_t left, capacity;
    cuMemGetInfo_v2(&left, &capacity);
    if (bytes >= left || posix_memalign(memory, 512, bytes)) return OUT_OF_MEMORY;
    allocated += malloc_usable_size(*memory);
    return bytes >> 30 ? usleep(3000 * (bytes >> 30)), 0 : 0;
}

int cuMemFree_v2(void *memory) {
    pthread_mutex_lock(&standin_driver_lock);
    allocated -= malloc_usable_size(memory);
    free(memory), drain();
    pthread_mutex_unlock(&standin_driver_lock);
    return finish();
}

int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes), enqueue(FINISHES, (struct Work){COPY, .bytes = bytes});
    return finish();
}

int cuMemsetD32Async(void *to, unsigned value, size_t count, Handle stream) {
    return enqueue(FINISHES, (struct Work){SET, stream, .bytes = 4 * count});
}

int cuCtxSynchronize(void) { return finish(); }

int cuStreamSynchronize(Handle stream) {
    sleep_until(timed.empty_at);
    while (has_tasks(stream)) usleep(1000);
    advance_counters(hanging);
    return holds_up(stream) || fault ? finish() : 0;
}

int cuStreamQuery(Handle stream) { return holds_up(stream) || has_tasks(stream) ? NOT_READY : 0; }

int cuStreamBeginCapture_v2(Handle stream, int mode) { return capture.active = 1, capture.graph = (struct Graph){}, 0; }

int cuStreamEndCapture(Handle stream, Handle *graph) {
    *graph = memcpy(malloc(sizeof capture.graph), &capture.graph, sizeof capture.graph);
    return capture.active = 0;
}

int cuGraphInstantiateWithFlags(Handle *executable, Handle graph, unsigned long flags) { return *executable = graph, 0; }

int cuGraphLaunch(Handle executable, Handle stream) {
    struct Graph *graph = executable;
    for (unsigned i = 0; i < graph->task_count; i++) standin_run(stream, graph->tasks[i].step, graph->tasks[i].data);
    return enqueue(graph->behaviour, (struct Work){GRAPH, stream, .ns = graph->ns});
}
