/* Preloaded into gpuwhy, it makes a node's clock wrong by BAD_NODE_SKEW seconds, and makes opening any file of the
 * rendezvous take BAD_NODE_DELAY milliseconds, or hang for as long as ./outage exists. */
#include "job.h"

#include <dirent.h>
#include <time.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = NEXT(clock_gettime)(clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec += setting("BAD_NODE_SKEW");
    return result;
}

static void reach(const char *path) {
    /* A folder is reached through its descriptor. */
    char link[32], folder[4096] = "";
    int descriptor;
    if (sscanf(path, "/proc/self/fd/%d", &descriptor) != 1) return;
    sprintf(link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, folder, sizeof folder - 1) < 0 || !strstr(folder, "/rendezvous")) return;
    usleep(1000 * setting("BAD_NODE_DELAY"));
    while (access("outage", F_OK) == 0) usleep(50000);
}

DIR *opendir(const char *path) { return reach(path), NEXT(opendir)(path); }

int open64(const char *path, int flags, int mode) { return reach(path), NEXT(open64)(path, flags, mode); }
