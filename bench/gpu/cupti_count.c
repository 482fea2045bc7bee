// Loaded through CUDA_INJECTION64_PATH. At exit it writes, to a file in $CUPTI_COUNT_DIR, how many
// kernels CUPTI saw run and how many launch calls it saw succeed.
#include <cupti.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { BUFFER_BYTES = 4 << 20 };

static atomic_ulong kernels, launches, dropped;
static pid_t owner;

static void check(CUptiResult result, const char *what) {
  if (result == CUPTI_SUCCESS) return;
  fprintf(stderr, "cupti_count: %s failed with CUPTI error %d\n", what, result);
  _exit(1);
}

static void CUPTIAPI lend_buffer(uint8_t **buffer, size_t *size, size_t *max_records) {
  *buffer = malloc(BUFFER_BYTES);
  *size = *buffer ? BUFFER_BYTES : 0;
  *max_records = 0;
}

static void CUPTIAPI count_records(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                                   size_t used) {
  CUpti_Activity *record = NULL;
  while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS)
    kernels += record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  size_t lost;
  if (cuptiActivityGetNumDroppedRecords(context, stream, &lost) == CUPTI_SUCCESS) dropped += lost;
  free(buffer);
}

static void CUPTIAPI count_launch(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                  const void *data) {
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API) return;
  const CUpti_CallbackData *call = data;
  if (call->callbackSite == CUPTI_API_EXIT)
    launches += *(const CUresult *)call->functionReturnValue == CUDA_SUCCESS;
}

static void write_counts(void) {
  // A forked child inherits this handler and its parent's counts.
  if (getpid() != owner) return;
  check(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED), "the flush");
  const char *folder = getenv("CUPTI_COUNT_DIR");
  char path[4096];
  snprintf(path, sizeof path, "%s/cupti-%d.json", folder ? folder : ".", owner);
  FILE *file = fopen(path, "w");
  if (!file) {
    perror(path);
    return;
  }
  fprintf(file, "{\"kernels\": %lu, \"launches\": %lu, \"dropped\": %lu}\n", atomic_load(&kernels),
          atomic_load(&launches), atomic_load(&dropped));
  fclose(file);
}

int InitializeInjection(void) {
  static const CUpti_CallbackId launch_calls[] = {
      CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel,
      CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz,
      CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
      CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz,
      CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel,
      CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel_ptsz,
  };
  if (owner) return 1;
  owner = getpid();
  CUpti_SubscriberHandle subscriber;
  check(cuptiSubscribe(&subscriber, count_launch, NULL), "subscribing");
  for (size_t i = 0; i < sizeof launch_calls / sizeof *launch_calls; i++)
    check(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, launch_calls[i]),
          "enabling a callback");
  check(cuptiActivityRegisterCallbacks(lend_buffer, count_records), "registering buffers");
  check(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL), "enabling kernel records");
  atexit(write_counts);
  return 1;
}
