/* A stand-in for NVML. A test steers it through files in nvml/ under the current folder: `count` is the number of
 * GPUs, and `0.power` overrides GPU 0's power. A file that holds no number means "not supported". */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, TIMEOUT = 10, GPU_IS_LOST = 15 };
typedef uintptr_t Gpu;
typedef unsigned long long u64;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory;
typedef struct { unsigned id, scope; u64 times[2]; int type, result; u64 value; } Field;
typedef struct { Gpu gpu; u64 type, data; } Event;

static const char *file_of(Gpu gpu, const char *name) {
    static __thread char path[64];
    snprintf(path, sizeof path, "nvml/%d.%s", (int)gpu - 1, name);
    return path;
}

static int has(Gpu gpu, const char *name) { return access(file_of(gpu, name), F_OK) == 0; }

static int read_file(const char *path, u64 *value) {
    FILE *file = fopen(path, "r");
    if (!file) return SUCCESS;
    int found = fscanf(file, "%llu", value);
    fclose(file);
    return found == 1 ? SUCCESS : NOT_SUPPORTED;
}

static int wide(Gpu gpu, const char *name, u64 usual, u64 *value) {
    *value = usual;
    return has(gpu, "lost") ? GPU_IS_LOST : read_file(file_of(gpu, name), value);
}

static int narrow(Gpu gpu, const char *name, u64 usual, unsigned *value) {
    int result = wide(gpu, name, usual, &usual);
    *value = (unsigned)usual;
    return result;
}

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) {
    u64 value = 1;
    read_file("nvml/count", &value);
    return *count = (unsigned)value, SUCCESS;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu *gpu) { return *gpu = index + 1, SUCCESS; }
int nvmlDeviceGetName(Gpu gpu, char *name, unsigned size) { return snprintf(name, size, "Stand-in"), SUCCESS; }
/* The first is the stand-in driver's. */
int nvmlDeviceGetUUID(Gpu gpu, char *name, unsigned size) {
    return snprintf(name, size, gpu == 1 ? "GPU-61207374-616e-642d-696e-277320475055" : "GPU-%d", (int)gpu), SUCCESS;
}

int nvmlDeviceGetUtilizationRates(Gpu gpu, unsigned rates[2]) {
    if (has(gpu, "crash")) abort();
    while (has(gpu, "block")) usleep(10000);
    return rates[1] = 7, narrow(gpu, "utilization", 100, &rates[0]);
}

int nvmlDeviceGetMemoryInfo_v2(Gpu gpu, Memory *memory) {
    return memory->total = 80ull << 30, wide(gpu, "memory", 3ull << 30, &memory->used);
}

int nvmlDeviceGetPowerUsage(Gpu gpu, unsigned *value) { return narrow(gpu, "power", 125075, value); }
int nvmlDeviceGetEnforcedPowerLimit(Gpu gpu, unsigned *value) { return narrow(gpu, "limit", 700000, value); }
int nvmlDeviceGetTemperature(Gpu gpu, int sensor, unsigned *value) { return narrow(gpu, "temperature", 41, value); }
int nvmlDeviceGetMaxClockInfo(Gpu gpu, int clock, unsigned *value) { return narrow(gpu, "max", 1980, value); }
int nvmlDeviceGetPcieReplayCounter(Gpu gpu, unsigned *value) { return narrow(gpu, "replays", 0, value); }
int nvmlDeviceGetPcieThroughput(Gpu gpu, int way, unsigned *value) { return narrow(gpu, "pcie", 10 + way, value); }
int nvmlDeviceGetCurrentClocksThrottleReasons(Gpu gpu, u64 *value) { return wide(gpu, "throttle", 0, value); }

/* Like a GB10, it has no memory clock. */
int nvmlDeviceGetClockInfo(Gpu gpu, int clock, unsigned *value) {
    return clock == 1 ? narrow(gpu, "clock", 1980, value) : NOT_SUPPORTED;
}

int nvmlDeviceGetTotalEccErrors(Gpu gpu, int uncorrected, int counter, u64 *value) {
    return wide(gpu, uncorrected ? "uncorrected" : "corrected", 2, value);
}

int nvmlDeviceGetTotalEnergyConsumption(Gpu gpu, u64 *millijoules) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return wide(gpu, "energy", (u64)((now.tv_sec + now.tv_nsec / 1e9) * 125075), millijoules);
}

int nvmlDeviceGetNvLinkState(Gpu gpu, unsigned link, unsigned *is_up) {
    return link < 2 ? narrow(gpu, link ? "link1" : "link0", 1, is_up) : NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkErrorCounter(Gpu gpu, unsigned link, int counter, u64 *value) {
    return wide(gpu, "link_errors", 3, value);
}

/* It knows only NVLink's throughput, in KiB, and only for all links together. */
int nvmlDeviceGetFieldValues(Gpu gpu, int count, Field *field) {
    int is_known = (field->id == 138 || field->id == 139) && field->scope == ~0u;
    return field->type = 3, field->value = field->id, field->result = is_known ? SUCCESS : NOT_SUPPORTED, SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Gpu gpu, unsigned *count, unsigned *first_pid) {
    unsigned pid, room = *count;
    *count = narrow(gpu, "pid", 0, &pid) == SUCCESS && pid;
    if (*count > room) return INSUFFICIENT_SIZE;
    if (*count) *first_pid = pid;
    return SUCCESS;
}

int nvmlEventSetCreate(Gpu **set) { return *set = calloc(1, sizeof **set), SUCCESS; }
int nvmlEventSetFree(Gpu *set) { return free(set), SUCCESS; }
int nvmlDeviceRegisterEvents(Gpu gpu, u64 types, Gpu *set) { return *set = gpu, SUCCESS; }

/* The file `xid` is one event, and is removed. */
int nvmlEventSetWait_v2(Gpu *set, Event *event, unsigned ms) {
    for (unsigned waited = 0; waited <= ms; waited += 20, usleep(20000)) {
        event->data = 0;
        if (read_file(file_of(*set, "xid"), &event->data) == SUCCESS && event->data)
            return event->gpu = *set, event->type = 8, unlink(file_of(*set, "xid")), SUCCESS;
    }
    return TIMEOUT;
}
