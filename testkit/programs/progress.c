/* Work whose progress only the driver's counters can tell. The argument says what happens to it. */
#include "job.h"

static Handle logits, softmax, top_k, stream;

static void step(enum Behaviour behaviour) {
    launch(logits, FINISHES, stream);
    cuMemsetD32Async(NULL, 0, 1 << 20, stream);
    launch(softmax, FINISHES, stream);
    cuMemsetD32Async(NULL, 0, 1, stream);
    cuLaunchKernel(top_k, 4, 1, 1, 128, 1, 1, behaviour, stream, NULL, NULL); /* mark: top_k */
    launch(logits, FINISHES, stream);
    cuMemsetD32Async(NULL, 0, 1 << 20, stream);
    launch(top_k, FINISHES, stream);
}

static Handle capture(int kernels, unsigned behaviour) {
    Handle graph, executable;
    char name[32];
    cuStreamBeginCapture_v2(stream, 0); /* mark: capture */
    for (int i = 0; i < kernels; i++) sprintf(name, "layer_%d", i), launch(kernel(name), i ? FINISHES : behaviour, stream);
    cuStreamEndCapture(stream, &graph);
    return cuGraphInstantiateWithFlags(&executable, graph, 0), executable;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int is_ready;

static void wake(void *unused) {
    pthread_mutex_lock(&lock), is_ready = 1, pthread_cond_signal(&changed), pthread_mutex_unlock(&lock);
}

/* As XLA does, a little more seldom than half of --stall. */
static void *check_for_errors(void *unused) {
    for (;; usleep(600000)) cuStreamQuery(stream);
    return unused;
}

static void *count_beats(void *beats) {
    for (;; usleep(20000)) ++*(volatile long *)beats;
    return beats;
}

int main(int count, char **arguments) {
    const char *how = arguments[1];
    Handle context;
    cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context);
    logits = kernel("logits"), softmax = kernel("softmax"), top_k = kernel("top_k");
    if (count == 2) cuStreamCreate(&stream, NON_BLOCKING);
    step(FINISHES);
    cuCtxSynchronize();
    say("ready");

    if (!strcmp(how, "late")) for (int i = 0; i < 200000; i++) step(FINISHES);
    if (!strcmp(how, "hang") || !strcmp(how, "late")) step(HANGS);
    long beats = 0;
    if (!strcmp(how, "heartbeat")) step(HANGS), pthread_create(&(pthread_t){0}, NULL, count_beats, &beats);
    if (!strcmp(how, "called-back") || !strcmp(how, "serving")) {
        step(HANGS), pthread_mutex_lock(&lock), cuLaunchHostFunc(stream, wake, NULL);
        pthread_t checker;
        pthread_create(&checker, NULL, check_for_errors, NULL);
        if (!strcmp(how, "serving")) await_line();
        while (!is_ready) pthread_cond_wait(&changed, &lock);
    }
    if (!strcmp(how, "fault")) step(FAULTS);
    if (!strcmp(how, "slow-fault")) step(HANGS), step(FAULTS);
    if (!strcmp(how, "slow-return")) step(FAULTS), step(HANGS);
    if (!strcmp(how, "two-streams")) {
        Handle side;
        cuStreamCreate(&side, NON_BLOCKING), launch(kernel("beside"), FINISHES, side), step(FAULTS);
    }
    if (!strcmp(how, "unreported")) step(FAULTS), abort();
    if (!strcmp(how, "unnoticed")) step(FAULTS), await_line(), _exit(0);
    if (!strcmp(how, "moving")) for (int i = 0; i < 80; i++) launch(logits, LASTS + 50000, stream);
    if (!strcmp(how, "endless")) for (int i = 0; i < 1000; i++) launch(logits, LASTS + 100000, stream);
    if (!strcmp(how, "replays")) {
        Handle graph = capture(1, LASTS + 50000);
        for (int i = 0; i < 80; i++) cuGraphLaunch(graph, stream);
    }
    if (!strcmp(how, "stuck-graph")) cuGraphLaunch(capture(1, HANGS), stream);
    if (!strcmp(how, "graph")) {
        Handle graph = capture(100, FAULTS);
        step(FINISHES);
        cuGraphLaunch(graph, stream); /* mark: replay */
        step(FINISHES);
    }
    _exit(cuCtxSynchronize() ? 7 : 0); /* mark: wait */
}
