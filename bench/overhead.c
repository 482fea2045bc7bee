/* The measured side of overhead.py. The first argument says what to measure. */
#include "job.h"
#include "nccl.h"

#include <spawn.h>
#include <time.h>

static Handle function;
static long launches;
static pthread_barrier_t together;

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* A thread's own processor time, so that more threads than cores do not count each other's. */
static void *time_launches(void *result) {
    pthread_barrier_wait(&together);
    double start = seconds(CLOCK_THREAD_CPUTIME_ID);
    for (long i = 0; i < launches; i++) launch(function, FINISHES, STREAM);
    *(double *)result = (seconds(CLOCK_THREAD_CPUTIME_ID) - start) / launches;
    pthread_barrier_wait(&together);
    return NULL;
}

static double launch_from(int count) {
    pthread_t threads[count];
    double each[count], sum = 0;
    function = kernel("empty");
    pthread_barrier_init(&together, NULL, count);
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, time_launches, &each[i]);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL), sum += each[i];
    return sum / count;
}

/* These three run in the caller's thread, which may have Python frames. */
double launch_here(void) {
    double each;
    launches = 1000000, function = kernel("empty");
    pthread_barrier_init(&together, NULL, 1);
    return time_launches(&each), each;
}

static int by_size(const void *a, const void *b) { return *(double *)a < *(double *)b ? -1 : 1; }

/* As under a framework, whose own work between two launches empties the first-level cache. */
double launch_cold(void) {
    enum { LAUNCHES = 20000 };
    static volatile char other[128 << 10];
    static double each[LAUNCHES];
    function = kernel("empty");
    for (int i = 0; i < LAUNCHES; i++) {
        for (size_t at = 0; at < sizeof other; at += 64) other[at] = i;
        double start = seconds(CLOCK_MONOTONIC);
        launch(function, FINISHES, STREAM);
        each[i] = seconds(CLOCK_MONOTONIC) - start;
    }
    return qsort(each, LAUNCHES, sizeof *each, by_size), each[LAUNCHES / 2];
}

double reduce_here(void) {
    enum { COLLECTIVES = 1000000, FLOAT32 = 7 };
    Comm comm;
    setenv("STANDIN_NCCL_INSTANT", "1", 1);
    ncclCommInitRank(&comm, 2, (UniqueId){0}, 0);
    double start = seconds(CLOCK_THREAD_CPUTIME_ID);
    for (long i = 0; i < COLLECTIVES; i++) ncclEnqueue(ALL_REDUCE, 1024, FLOAT32, 0, comm, STREAM);
    return (seconds(CLOCK_THREAD_CPUTIME_ID) - start) / COLLECTIVES;
}

static double resident_bytes(void) {
    char line[256];
    double kib = 0;
    for (FILE *file = fopen("/proc/self/smaps_rollup", "r"); fgets(line, sizeof line, file);) sscanf(line, "Rss: %lf", &kib);
    return kib * 1024;
}

/* As the launch-bound PyTorch step does: 21,000 calls a second, of kernels with long names. */
static void launch_steadily(void) {
    Handle kernels[37];
    char name[256];
    for (int i = 0; i < 37; i++) snprintf(name, sizeof name, "%0200d", i), kernels[i] = kernel(name);
    double start = seconds(CLOCK_MONOTONIC);
    for (long made = 0; made < 8 * 21000; usleep(2000))
        while (made < (seconds(CLOCK_MONOTONIC) - start) * 21000) launch(kernels[made++ % 37], FINISHES, STREAM);
}

static double run_children(char **words) {
    enum { CHILDREN = 50 };
    double start = seconds(CLOCK_MONOTONIC);
    for (pid_t child, i = 0; i < CHILDREN; i++) {
        CHECK(posix_spawn(&child, words[0], NULL, NULL, words, environ) == 0);
        waitpid(child, NULL, 0);
    }
    return (seconds(CLOCK_MONOTONIC) - start) / CHILDREN;
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "child")) return strcmp(argv[2], "gpu") ? 0 : launch(kernel("empty"), FINISHES, STREAM);
    if (!strcmp(argv[1], "start")) return printf("%g\n", run_children((char *[]){argv[0], "child", argv[2], NULL})) < 0;
    if (!strcmp(argv[1], "steady")) return launch_steadily(), 0;
    if (!strcmp(argv[1], "reduce")) return printf("%.9g\n", reduce_here()) < 0;
    launches = 1000000;
    double each = launch_from(atoi(argv[2]));
    printf("%.9g\n", strcmp(argv[1], "memory") ? each : resident_bytes());
}
