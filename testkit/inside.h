/* What the stand-in driver shows the stand-ins for CUPTI and NCCL. */
#pragma once
#include "driver.h"

#include <pthread.h>
#include <stdint.h>

struct Work {
    enum { KERNEL, COPY, SET, GRAPH } kind;
    Handle stream;
    const char *name;
    const struct LaunchConfig *config;
    size_t bytes;
    int is_held_up, is_upload, is_pinned;
    /* For work that takes time, by standin_now. */
    uint64_t start_ns, ns;
    /* If it is given, the work runs until this is set. */
    _Atomic uint64_t *end_ns;
};

/* A free holds it while it waits, and an unload while it calls back. */
extern pthread_mutex_t standin_driver_lock;
extern void (*standin_on_work)(const struct Work *), (*standin_on_unload)(void);
/* `id` is CUPTI's: 1 a context is created, 2 it ends, 6 a module is loaded. */
extern void (*standin_on_resource)(int id, const void *image);
int standin_is_hanging(void);
uint64_t standin_now(void);
/* The `end_ns` of the work that this thread launches. */
extern __thread _Atomic uint64_t *standin_open_end;

/* Work that holds up its stream until `step` is true. That is called again and again once the work is first in
 * its stream, with `is_new` the first time. In a capture, each launch of the graph runs it. */
void standin_run(Handle stream, int (*step)(void *data, int is_new), void *data);
int standin_is_capturing(void);
