/* What the test programs share. */
#pragma once
#define _GNU_SOURCE
#include "driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), _exit(99)))
#define STREAM ((Handle)0x100)

static inline Handle kernel(const char *name) {
    Handle function;
    CHECK(cuInit(0) == 0 && cuModuleGetFunction(&function, NULL, name) == 0);
    return function;
}

static inline int launch(Handle function, enum Behaviour behaviour, Handle stream) {
    return cuLaunchKernel(function, 8, 2, 1, 128, 1, 1, behaviour, stream, NULL, NULL);
}

static inline void say(const char *line) { dprintf(1, "%s\n", line); }

static inline void await_line(void) {
    for (char byte = 0; byte != '\n' && read(0, &byte, 1) == 1;) {}
}
