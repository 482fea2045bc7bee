/* What the stand-in driver shows the stand-in CUPTI. */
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
int standin_is_hanging(void);
