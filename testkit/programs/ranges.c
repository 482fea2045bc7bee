/* Uses NVTX's own headers in each way that makes a phase. */
#include "job.h"

#include <nvtx3/nvToolsExt.h>

static void *end_range(void *id) { return nvtxRangeEnd(*(nvtxRangeId_t *)id), NULL; }

int main(int argc, char **argv) {
    CHECK(nvtxRangePushA("before the GPU") == 0 && nvtxRangePushA("over before the GPU") == 1 && nvtxRangePop() == 1);
    if (argc > 1) return system("grep -c memfd:gpuwhy /proc/$PPID/maps") < 0;
    nvtxRangeId_t range = nvtxRangeStartA("ended by another thread");
    Handle function = kernel("work");
    CHECK(nvtxRangePushW(L"wïde €") == 1 && nvtxRangePop() == 1);

    nvtxDomainHandle_t own = nvtxDomainCreateA("own"), library = nvtxDomainCreateA("NCCL");
    nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE, .messageType = NVTX_MESSAGE_TYPE_REGISTERED};
    event.message.registered = nvtxDomainRegisterStringA(own, "registered");
    nvtxDomainRangePushEx(own, &event);
    nvtxDomainRangePushEx(library, &event), launch(function, FINISHES, STREAM), nvtxDomainRangePop(library);
    nvtxDomainRangePop(own);

    pthread_t thread;
    pthread_create(&thread, NULL, end_range, &range), pthread_join(thread, NULL);
    for (int step = 0; step < 3000; step++) {
        char name[32];
        snprintf(name, sizeof name, "step %d", step);
        nvtxRangePushA(name), nvtxRangePop();
    }
    CHECK(nvtxRangePop() == 0 && nvtxRangePop() < 0);
    nvtxRangePushA("never ended");
}
