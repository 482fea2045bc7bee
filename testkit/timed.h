/* The part of the stand-in driver whose work takes time. All streams share one queue. Nothing runs: work only moves
 * the time at which the queue will be empty, and a wait sleeps until then. */
#pragma once
#include <stdint.h>
#include <time.h>

enum { LATENCY_NS = 3000, PINNED_BYTES_PER_NS = 25, PAGEABLE_BYTES_PER_NS = 8, INLINE_BYTES = 65536 };

static struct { pthread_mutex_t lock; _Atomic uint64_t empty_at; uint64_t ends[QUEUE_LENGTH], count; } timed = {PTHREAD_MUTEX_INITIALIZER};
static struct { const char *start; size_t bytes; } pinned[16];
static atomic_uint pinned_count;

uint64_t standin_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* It spins at the end, as the real driver does, because a sleep overshoots. */
static void sleep_until(uint64_t ns) {
    for (uint64_t now; ns && (now = standin_now()) < ns;)
        if (ns - now > 200000) usleep((ns - now - 150000) / 1000);
}

static void schedule(struct Work *work) {
    pthread_mutex_lock(&timed.lock);
    uint64_t *oldest = &timed.ends[timed.count++ % QUEUE_LENGTH];
    sleep_until(*oldest);
    uint64_t ready = standin_now() + LATENCY_NS;
    work->start_ns = ready > timed.empty_at ? ready : timed.empty_at;
    timed.empty_at = *oldest = work->start_ns + work->ns;
    pthread_mutex_unlock(&timed.lock);
}

static int is_pinned(const char *memory) {
    for (unsigned i = 0; i < 16; i++)
        if (memory >= pinned[i].start && memory < pinned[i].start + pinned[i].bytes) return 1;
    return 0;
}

int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    unsigned slot = pinned_count++ % 16;
    pinned[slot].start = *memory = malloc(bytes), pinned[slot].bytes = bytes;
    return 0;
}

static int enqueue(unsigned behaviour, struct Work work);

/* It moves no data. With pageable memory it blocks, unless it is a small upload. */
static int copy(const void *host, size_t bytes, Handle stream, int is_upload) {
    struct Work work = {COPY, stream, .bytes = bytes, .is_upload = is_upload, .is_pinned = is_pinned(host)};
    work.ns = 2000 + bytes / (work.is_pinned ? PINNED_BYTES_PER_NS : PAGEABLE_BYTES_PER_NS);
    int result = enqueue(FINISHES, work);
    if (!work.is_pinned && !(is_upload && bytes <= INLINE_BYTES)) sleep_until(timed.empty_at);
    return result;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, Handle stream) { return copy(from, bytes, stream, 1); }
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, Handle stream) { return copy(to, bytes, stream, 0); }
