/* A sampler plugin that behaves as MODE says. It notes its initialisation and finalisation in the file MODE.log. */
#define _GNU_SOURCE
#include "../../crates/sampler/include/gpuwhy_plugin.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IS(mode) (!strcmp(MODE, mode))
#define PERIOD 20000000

#ifndef ABI
#define ABI GPUWHY_PLUGIN_ABI
#endif
const uint32_t gpuwhy_plugin_abi = ABI;

static const gpuwhy_sampler *sampler;
static gpuwhy_task task;

static void note(const char *what) {
    FILE *log = fopen(MODE ".log", "a");
    fprintf(log, "%s\n", what), fclose(log);
}

/* It takes over from the first callback, and ends itself. */
static void second(void *user) {
    sampler->gauge(NULL, "second", NULL, 1);
    sampler->unregister_task(task);
    note("unregistered");
}

static void first(void *user) {
    uint64_t calls = ++*(uint64_t *)user;
    sampler->counter("", "calls", "", calls, 0);
    if (IS("well")) {
        sampler->counter("fan \"0\"\n", "turns", NULL, (calls * 100) % 256, 8);
        sampler->gauge("fan \"0\"\n", "power", "mW", 1500);
        sampler->gauge(NULL, "broken", NULL, 0.0 / 0.0);
    }
    if (calls < 3) return;
    if (IS("crash")) raise(SIGSEGV);
    if (IS("exit")) exit(0);
    if (IS("slow")) usleep(200000);
    while (IS("stuck")) pause();
    if (IS("relay")) sampler->unregister_task(task), task = sampler->register_task(second, NULL, PERIOD);
}

#ifndef WITHOUT_INITIALIZE
int gpuwhy_plugin_initialize(const gpuwhy_sampler *given, void **user) {
    note("initialised");
    if (IS("absent")) return GPUWHY_PLUGIN_ABSENT;
    if (IS("refuse")) return -5;
    if (IS("well") && fork() == 0) for (;;) pause();
    sampler = given;
    *user = calloc(1, sizeof(uint64_t));
    task = sampler->register_task(first, *user, PERIOD);
    return sampler->register_task(NULL, NULL, PERIOD) || sampler->register_task(first, NULL, 0) ? -1 : GPUWHY_PLUGIN_OK;
}
#endif

void gpuwhy_plugin_finalize(void *user) {
    sampler->unregister_task(task);
    sampler->gauge(NULL, "final", NULL, (double)*(uint64_t *)user);
    note("finalised");
    while (IS("linger")) pause();
}
