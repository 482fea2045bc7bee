/* Built as libcupti.so.13. Like the real one, it starts by looking up driver functions. */
#include "job.h"

__attribute__((constructor)) static void start(void) {
    if (getenv("START_PROFILER")) CHECK(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit"));
}
