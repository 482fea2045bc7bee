/* A user's own profiler plugin, in the version -DVERSION. It prints all that it is told, and wants PLUGIN_MASK.
 * After its first task it wants PLUGIN_LATER_MASK, if that is set. */
#include "nccl.h"

#include <stdio.h>
#include <stdlib.h>

static int *mask, contexts[64], context_count;
static long events;

static int init(void **context, void *a, void *b, void *c, int nodes, int size, int rank, void *log, int *settings) {
    mask = VERSION >= 5 ? b : a;
    *mask = atoi(getenv("PLUGIN_MASK") ?: "6");
    *context = &contexts[context_count++ % 64];
    if (VERSION >= 4) dprintf(1, "plugin: rank %d of %d\n", rank, size);
    if (VERSION >= 8) dprintf(1, "plugin: settings %d\n", *settings);
    return 0;
}

static int start(void *context, void **handle, void *described) {
    struct Event *event = described;
    int kind = VERSION >= 5 ? event->kind : (uint8_t)event->kind;
    *handle = (void *)++events;
    dprintf(1, "plugin: start %ld, kind %d in %ld of %ld\n", events, kind, (long)event->parent, (int *)context - contexts);
    return 0;
}

static int stop(void *handle, void *described) {
    if (VERSION >= 8) dprintf(1, "plugin: described as %d\n", ((struct Event *)described)->rank);
    if (getenv("PLUGIN_LATER_MASK") && (long)handle == 1) *mask = atoi(getenv("PLUGIN_LATER_MASK"));
    return dprintf(1, "plugin: stop %ld\n", (long)handle), 0;
}

static int record_state(void *handle, int state, void *arguments) { return dprintf(1, "plugin: %ld is %d\n", (long)handle, state), 0; }
static int finalize(void *context) { return dprintf(1, "plugin: end of %ld\n", (int *)context - contexts), 0; }

#define JOIN(a, b) a##b
#define SYMBOL(version) JOIN(ncclProfiler_v, version)
struct Plugin SYMBOL(VERSION);

/* It fills in its own symbol, as C++ does for an initialiser that is not constant. */
__attribute__((constructor)) static void fill_in(void) {
    SYMBOL(VERSION) = (struct Plugin){"test", (int (*)())init, start, stop, record_state, finalize};
}
