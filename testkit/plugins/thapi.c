/* A plugin for THAPI's sampling ABI, which knows nothing of gpuwhy. With LIBRARY defined, it is instead a
 * libThapiSampling.so.1 to link against, which must never run. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void *thapi_register_sampling(void (*callback)(void), struct timespec *period);
void thapi_unregister_sampling(void *handle);

#ifdef LIBRARY
void *thapi_register_sampling(void (*callback)(void), struct timespec *period) { abort(); }
void thapi_unregister_sampling(void *handle) { abort(); }
#else
static void *handle;
static int calls;

static void sample(void) {
    if (++calls == 5) thapi_unregister_sampling(handle);
}

void thapi_initialize_sampling_plugin(void) {
    struct timespec period = {0, 20000000};
    handle = thapi_register_sampling(sample, &period);
}

void thapi_finalize_sampling_plugin(void) {
    thapi_unregister_sampling(handle), thapi_unregister_sampling(NULL);
    FILE *log = fopen("thapi.log", "w");
    fprintf(log, "%d calls\n", calls), fclose(log);
}
#endif
