/* A user's own preloaded library, which hooks dlsym and wraps a launch, as GPU-sharing tools do. */
#include "job.h"

#ifdef __aarch64__
#define OLDEST_GLIBC "GLIBC_2.17"
#else
#define OLDEST_GLIBC "GLIBC_2.2.5"
#endif

static void *real_dlsym(void *handle, const char *name) {
    return ((void *(*)(void *, const char *))dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC))(handle, name);
}

void *dlsym(void *handle, const char *name) {
    if (!strcmp(name, "cuLaunchKernel")) say("the hook saw a lookup");
    return real_dlsym(handle, name);
}

int cuStreamSynchronize(Handle stream) {
    say("the hook saw a wait");
    return ((int (*)(Handle))real_dlsym(RTLD_NEXT, "cuStreamSynchronize"))(stream);
}
