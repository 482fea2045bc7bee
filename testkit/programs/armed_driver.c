/* A driver with dumps armed. After `stop`, waits still succeed, but nothing that is enqueued runs. It aborts at a
 * call that would spoil another thread's capture of a graph. */
#include <stdlib.h>

enum { NOT_READY = 600, RELAXED = 2 };
static int is_stopped, is_pending;
static __thread int mode;

static int relaxed(int result) { return mode == RELAXED ? result : (abort(), 0); }

void stop(void) { is_stopped = 1; }
int capture_mode(void) { return mode; }

int cuCtxSynchronize(void) { return 0; }
int cuCtxGetId(void *context, unsigned long long *id) { return *id = 1, 0; }
int cuMemAlloc_v2(void **memory, size_t bytes) { return *memory = &is_pending, relaxed(0); }
int cuStreamCreateWithPriority(void **stream, unsigned flags, int priority) { return *stream = &is_pending, 0; }
int cuMemsetD32Async(void *to, unsigned value, size_t count, void *stream) { return is_pending = is_stopped, 0; }
int cuStreamQuery(void *stream) { return relaxed(is_pending ? NOT_READY : 0); }

int cuThreadExchangeStreamCaptureMode(int *other) {
    int former = mode;
    mode = *other, *other = former;
    return 0;
}
