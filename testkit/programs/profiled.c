/* Launches, starts a profiler of its own as torch.profiler does, and launches again. With an argument, the
 * profiler comes first. It prints what the profiler got. */
#include "job.h"

#include <stdint.h>

int cuptiSubscribe(void **, void *, void *), cuptiActivityRegisterCallbacks(void *, void *);
int cuptiActivityRegisterTimestampCallback(uint64_t (*)(void)), cuptiActivityEnable(int), cuptiActivityFlushAll(int);
int cuptiActivityGetNextRecord(uint8_t *, size_t, uint8_t **);

static uint8_t own[1 << 16];
static int kernels, others;

static uint64_t own_clock(void) { return 42; }
static void requested(uint8_t **buffer, size_t *size, size_t *most) { *buffer = own, *size = sizeof own; }

static void completed(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
    CHECK(buffer == own);
    for (uint8_t *record = NULL; !cuptiActivityGetNextRecord(buffer, valid, &record);)
        *(uint32_t *)record == 10 && *(uint64_t *)(record + 16) == 42 ? kernels++ : others++;
}

int main(int argc, char **argv) {
    if (argc == 1) launch(kernel("before"), FINISHES, STREAM);
    cuptiSubscribe(NULL, NULL, NULL);
    cuptiActivityRegisterTimestampCallback(own_clock);
    cuptiActivityRegisterCallbacks(requested, completed);
    cuptiActivityEnable(10);
    for (int i = 0; i < 5; i++) launch(kernel("during"), FINISHES, STREAM), cuMemsetD32Async(NULL, 0, 1, STREAM);
    cuptiActivityFlushAll(1);
    printf("%d kernels, %d others\n", kernels, others);
}
