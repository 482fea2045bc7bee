/* Counts the GPU work of two phases.
 *
 *     cc phases.c -I../include -L../lib -lcupti_collector -Wl,-rpath,"$PWD/../lib" -l:libcuda.so.1 && ./a.out
 */
#include <stddef.h>
#include <stdio.h>

#include "cupti_collector.h"

#ifndef CUPTI_COLLECTOR_HAS_CUPTI_H
/* So that the example needs no toolkit. */
typedef void *CUcontext;
typedef unsigned long long CUdeviceptr;
int cuDevicePrimaryCtxRetain(CUcontext *, int), cuCtxSetCurrent(CUcontext), cuCtxSynchronize(void);
int cuMemAlloc_v2(CUdeviceptr *, size_t), cuMemcpyDtoH_v2(void *, CUdeviceptr, size_t);
int cuMemsetD32Async(CUdeviceptr, unsigned, size_t, void *);
#endif

int main(void) {
    CuptiCollector col;
    CUcontext context;
    CUdeviceptr memory;
    unsigned values[1024];
    if (cupti_collector_init(&col) != 0) return 1;
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);

    cupti_collector_phase_begin(&col, "fill");
    cuMemAlloc_v2(&memory, sizeof values);
    cuMemsetD32Async(memory, 7, 1024, NULL);
    cupti_collector_phase_end(&col);

    cupti_collector_phase_begin(&col, "read back");
    cuMemcpyDtoH_v2(values, memory, sizeof values);
    cuCtxSynchronize();
    cupti_collector_phase_end(&col);

    cupti_collector_print(&col);
    printf("\n%s copied %llu bytes\n", col.phases[1].name, (unsigned long long)col.phases[1].memcpy_bytes);
    int failed = cupti_collector_write_json(&col, "phases.json");
    cupti_collector_destroy(&col);
    return failed != 0;
}
