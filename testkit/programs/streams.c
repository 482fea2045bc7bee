/* Hangs on device 1, behind what the argument names. */
#include "job.h"

static Handle capture(Handle stream, const char *name, enum Behaviour behaviour) {
    Handle graph;
    cuStreamBeginCapture_v2(stream, 0), launch(kernel(name), behaviour, stream), cuStreamEndCapture(stream, &graph);
    return graph;
}

static void return_at_once(void *unused) {}
static void read_input(void *unused) { await_line(); }

int main(int argc, char **argv) {
    Handle stuck = kernel("await_reply"), later = kernel("later"), context, green, first, second, event, executable;
    cuDevicePrimaryCtxRetain(&context, 1), cuCtxSetCurrent(context), cuGreenCtxCreate(&green, NULL, 1, 0);
    cuStreamCreate(&first, BLOCKING), cuEventCreate(&event, 0);
    launch(later, FINISHES, first), cuStreamSynchronize(first), cuStreamDestroy_v2(first);
    cuStreamCreate(&first, NON_BLOCKING), cuGreenCtxStreamCreate(&second, green, NON_BLOCKING, 0);

    if (!strcmp(argv[1], "context-event")) {
        launch(stuck, HANGS, second), cuCtxRecordEvent(context, event), launch(later, FINISHES, first);
        cuEventSynchronize(event);
    } else if (!strcmp(argv[1], "context-wait")) {
        launch(stuck, HANGS, second), cuGreenCtxRecordEvent(green, event), cuCtxWaitEvent(context, event);
        for (int i = 0; i < 3; i++) launch(later, FINISHES, first);
    } else if (!strcmp(argv[1], "green-wait")) {
        launch(stuck, HANGS, first), cuEventRecord(event, first), cuGreenCtxWaitEvent(green, event);
        launch(later, FINISHES, second), cuStreamSynchronize(second);
    } else if (!strcmp(argv[1], "update")) {
        cuGraphInstantiateWithFlags(&executable, capture(first, "replaced", FINISHES), 0);
        cuGraphExecUpdate_v2(executable, capture(first, "await_reply", HANGS), NULL), cuGraphLaunch(executable, first);
    } else if (!strcmp(argv[1], "batch")) {
        struct MemOp operations[] = {{WRITE_VALUE_32, &event}, {WAIT_VALUE_32, &event}};
        cuStreamBatchMemOp_v2(first, 1, operations, 0), cuStreamBatchMemOp_v2(first, 2, operations, 0);
    } else if (!strcmp(argv[1], "multicast")) {
        launch(later, FINISHES, first), cuMulticastBindMem(1, 0, 2, 0, 4096, 0);
    } else if (!strcmp(argv[1], "callback")) {
        /* Only its own return shows that the first is over. */
        cuLaunchHostFunc(second, return_at_once, NULL);
        for (int (*is_hanging)(void) = dlsym(RTLD_DEFAULT, "standin_is_hanging"); is_hanging();) usleep(1000);
        cuLaunchHostFunc(first, read_input, &event);
    }
    return cuStreamSynchronize(first);
}
