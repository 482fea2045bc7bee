/* A stand-in for libcupti, on top of the stand-in driver.
 *
 * As in the real one, a record takes its place at the launch, a plain flush withholds a buffer with an
 * unfinished record, and a flush waits for a worker thread that needs the driver's lock. Correlation ids
 * wrap at once. STANDIN_REFUSES lists kinds, as ",10,46,", that cannot be enabled. */
#define _GNU_SOURCE
#include "inside.h"

#include <dlfcn.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { MAX_LIMIT_REACHED = 12, NOT_COMPATIBLE = 14, MULTIPLE_SUBSCRIBERS = 39, DEADLOCK = 999 };
enum { MEMCPY = 1, MEMSET = 2, SERIAL_KERNEL = 3, DRIVER = 4, CONCURRENT_KERNEL = 10, GRAPH_TRACE = 51 };
enum { RECORD = 208, NODES = 3, DURATION = 3000 };
#define FIELD(record, type, offset) (*(type *)((record) + (offset)))
/* Where a record that is not finished notes the offset of its times. */
#define UNFINISHED(record) FIELD(record, uint32_t, RECORD - 4)
/* Where one of work that takes time notes that work, until it has ended. */
struct Running {
    uint64_t start_ns, end_ns;
    _Atomic uint64_t *open_end;
};
#define RUNNING(record) FIELD(record, struct Running, RECORD - 32)

struct Buffer {
    uint8_t *bytes;
    size_t size, used, most;
    struct Buffer *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, one_flush = PTHREAD_MUTEX_INITIALIZER;
static struct Buffer *buffers, *current;
static char enabled[64];
static uint32_t correlation = -20;
static uint64_t (*now)(void);
static void (*requested)(uint8_t **, size_t *, size_t *), (*completed)(void *, uint32_t, uint8_t *, size_t, size_t);
static sem_t asked, done;
static int forced, result;

/* For the test of the guard: how long the worker waits for the driver's lock, and how many flushes have begun. */
int standin_patience_seconds = 1000000;
atomic_int standin_flushes;

#include "pc_sampling.h"

static void stamp(uint8_t *record, int times) {
    FIELD(record, uint64_t, times) = now();
    FIELD(record, uint64_t, times + 8) = FIELD(record, uint64_t, times) + DURATION;
}

struct Instant {
    uint64_t ns, ticks;
};
static struct Instant origin;

/* The thread may lose the processor between the two clocks. */
static struct Instant instant(void) {
    for (;;) {
        struct Instant both = {standin_now(), now()};
        if (standin_now() - both.ns < 3000) return both;
    }
}

/* The tracer's clock counts ticks of unknown length. */
static int stamp_if_ended(uint8_t *record) {
    struct Running run = RUNNING(record);
    struct Instant last = instant();
    uint64_t times[2] = {run.start_ns, run.open_end ? *run.open_end : run.end_ns};
    if (!times[1] || times[1] > last.ns) return 0;
    double rate = (double)(last.ticks - origin.ticks) / (last.ns - origin.ns);
    for (int i = 0; i < 2; i++) FIELD(record, uint64_t, UNFINISHED(record) + 8 * i) = origin.ticks + (int64_t)(rate * (int64_t)(times[i] - origin.ns));
    return UNFINISHED(record) = 0, 1;
}

static uint8_t *add(int kind, int times, const struct Work *work) {
    if (!current || current->used + RECORD > current->size || (current->most && current->used / RECORD == current->most)) {
        struct Buffer **last = &buffers;
        while (*last) last = &(*last)->next;
        current = *last = calloc(1, sizeof *current);
        requested(&current->bytes, &current->size, &current->most);
    }
    uint8_t *record = memset(current->bytes + current->used, 0, RECORD);
    current->used += RECORD;
    FIELD(record, uint32_t, 0) = kind;
    if (work->is_held_up || work->ns) UNFINISHED(record) = times;
    else stamp(record, times);
    if (work->ns && !origin.ns) origin = instant();
    if (work->ns) RUNNING(record) = (struct Running){work->start_ns, work->start_ns + work->ns, work->end_ns};
    return record;
}

static void on_work(const struct Work *work) {
    static const struct LaunchConfig node = {{1, 1, 1}, {1, 1, 1}};
    uint32_t stream = 7 + (uintptr_t)work->stream / 0x100;
    uint8_t *record;
    pthread_mutex_lock(&lock);
    correlation += correlation == (uint32_t)-1 ? 2 : 1;
    int kernel_kind = enabled[CONCURRENT_KERNEL] ? CONCURRENT_KERNEL : SERIAL_KERNEL;
    int kernels = work->kind == GRAPH ? (enabled[GRAPH_TRACE] ? 0 : NODES) : work->kind == KERNEL;
    while (enabled[kernel_kind] && kernels--) {
        record = add(kernel_kind, 16, work);
        memcpy(record + 52, work->config ?: &node, 24);
        FIELD(record, uint32_t, 48) = stream, FIELD(record, uint32_t, 92) = correlation;
        FIELD(record, char *, 104) = strdup(work->name ?: "node");
        FIELD(record, uint64_t, 144) = work->kind == GRAPH;
    }
    if (work->kind == GRAPH && enabled[GRAPH_TRACE]) {
        record = add(GRAPH_TRACE, 8, work);
        FIELD(record, uint32_t, 4) = correlation, FIELD(record, uint32_t, 36) = stream;
    }
    if ((work->kind == COPY && enabled[MEMCPY]) || (work->kind == SET && enabled[MEMSET])) {
        record = add(work->kind == COPY ? MEMCPY : MEMSET, 16, work);
        /* The direction, and the kinds of memory at either end. */
        uint8_t host = 1 + work->is_pinned;
        memcpy(record + 4, work->is_upload ? (uint8_t[]){1, host, 3} : (uint8_t[]){2, 3, host}, 3);
        FIELD(record, uint64_t, 8) = work->bytes;
        FIELD(record, uint32_t, 40) = stream, FIELD(record, uint32_t, 44) = correlation;
    }
    if (enabled[DRIVER]) {
        record = add(DRIVER, 8, &(struct Work){});
        FIELD(record, uint32_t, 28) = syscall(SYS_gettid), FIELD(record, uint32_t, 32) = correlation;
    }
    uint32_t id = correlation;
    pthread_mutex_unlock(&lock);
    sample(work, id);
}

static int is_finished(struct Buffer *buffer) {
    for (uint8_t *record = buffer->bytes; record < buffer->bytes + buffer->used; record += RECORD) {
        if (UNFINISHED(record) && RUNNING(record).start_ns && !stamp_if_ended(record)) return 0;
        if (UNFINISHED(record) && standin_is_hanging()) return 0;
        if (UNFINISHED(record)) stamp(record, UNFINISHED(record)), UNFINISHED(record) = 0;
    }
    return 1;
}

static struct Buffer *take_one(void) {
    pthread_mutex_lock(&lock);
    struct Buffer **link = &buffers;
    while (*link && !is_finished(*link) && !forced) link = &(*link)->next;
    struct Buffer *buffer = *link;
    if (buffer) *link = buffer->next;
    if (buffer == current) current = NULL;
    pthread_mutex_unlock(&lock);
    return buffer;
}

/* Another profiler's buffer, of the size of the tracer's and with nothing behind it. */
static void return_foreign_buffer(void) {
    enum { BYTES = 256 << 10 };
    uint8_t *bytes = mmap(NULL, 2 * BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(bytes, BYTES, PROT_READ | PROT_WRITE);
    completed(NULL, 0, bytes, BYTES, 0);
    munmap(bytes, 2 * BYTES);
}

static void *work(void *unused) {
    for (;; sem_post(&done)) {
        while (sem_wait(&asked)) {}
        result = pthread_mutex_timedlock(&standin_driver_lock, &(struct timespec){time(NULL) + standin_patience_seconds}) ? DEADLOCK : 0;
        if (result) continue;
        pthread_mutex_unlock(&standin_driver_lock);
        if (getenv("STANDIN_FOREIGN_BUFFER")) return_foreign_buffer();
        for (struct Buffer *buffer; (buffer = take_one()); free(buffer)) completed(NULL, 0, buffer->bytes, buffer->size, buffer->used);
    }
    return unused;
}

int cuptiActivityFlushAll(uint32_t flag) {
    static pthread_t worker;
    pthread_mutex_lock(&one_flush);
    if (!worker) sem_init(&asked, 0, 0), sem_init(&done, 0, 0), pthread_create(&worker, NULL, work, NULL);
    forced = flag & 1, standin_flushes++;
    sem_post(&asked);
    while (sem_wait(&done)) {}
    int answer = result;
    pthread_mutex_unlock(&one_flush);
    return answer;
}

int cuptiActivityEnable(uint32_t kind) {
    char entry[16];
    snprintf(entry, sizeof entry, ",%u,", kind);
    if (strstr(getenv("STANDIN_REFUSES") ?: "", entry)) return NOT_COMPATIBLE;
    if ((kind == SERIAL_KERNEL && enabled[CONCURRENT_KERNEL]) || (kind == CONCURRENT_KERNEL && enabled[SERIAL_KERNEL])) return NOT_COMPATIBLE;
    /* The real one starts by looking up the driver's functions. */
    dlsym(RTLD_DEFAULT, "cuInit");
    standin_on_work = on_work;
    return enabled[kind] = 1, 0;
}

int cuptiActivityGetNextRecord(uint8_t *buffer, size_t valid, uint8_t **record) {
    *record = *record ? *record + RECORD : buffer;
    return *record < buffer + valid ? 0 : MAX_LIMIT_REACHED;
}

int cuptiActivityDisable(uint32_t kind) { return enabled[kind] = 0; }
int cuptiActivityRegisterCallbacks(void *on_request, void *on_completion) { return requested = on_request, completed = on_completion, 0; }
int cuptiActivityRegisterTimestampCallback(uint64_t (*clock)(void)) { return now = clock, 0; }
int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *dropped) { return *dropped = 0, 0; }
int cuptiActivitySetAttribute(uint32_t attribute, size_t *size, void *value) { return 0; }
int cuptiActivityConfigureUnifiedMemoryCounter(void *configs, uint32_t count) { return 0; }
int cuptiSetThreadIdType(uint32_t type) { return 0; }
int cuptiGetVersion(uint32_t *version) { return *version = release(), 0; }
int cuptiGetResultString(uint32_t code, const char **text) { return *text = "CUPTI_ERROR_NOT_COMPATIBLE", 0; }
int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char **name) { return *name = "cuStandIn", 0; }

/* It fails once another copy of this library has attached, and for a second subscriber. */
int cuptiSubscribe(void **handle, Subscriber callback, void *data) {
    if ((standin_on_work && standin_on_work != on_work) || subscriber) return MULTIPLE_SUBSCRIBERS;
    subscriber = callback, standin_on_unload = on_unload, standin_on_resource = on_resource;
    return 0;
}
