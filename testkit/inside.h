/* What the stand-in driver shows the stand-ins for CUPTI and NCCL. */
#pragma once
#include "driver.h"

#include <pthread.h>

struct Work {
    enum { KERNEL, COPY, SET, GRAPH } kind;
    Handle stream;
    const char *name;
    const struct LaunchConfig *config;
    size_t bytes;
    int is_held_up;
};

/* A free holds it while it waits, and an unload while it calls back. */
extern pthread_mutex_t standin_driver_lock;
extern void (*standin_on_work)(const struct Work *), (*standin_on_unload)(void);
/* `id` is CUPTI's: 1 a context is created, 2 it ends, 6 a module is loaded. */
extern void (*standin_on_resource)(int id, const void *image);
int standin_is_hanging(void);

/* Work that holds up its stream until `step` is true. That is called again and again once the work is first in
 * its stream, with `is_new` the first time. In a capture, each launch of the graph runs it. */
void standin_run(Handle stream, int (*step)(void *data, int is_new), void *data);
int standin_is_capturing(void);
