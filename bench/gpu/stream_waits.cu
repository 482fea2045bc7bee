// The job of stream_checks.py: `stream_waits WAY SECONDS`. It hangs for that long behind one of the driver's rarer ways
// to order work, and then exits with 0 only if the order was kept.
#include <cuda.h>

#include <string>

#include "../../zoo/cases/zoo.h"

extern "C" {
int ncclCommInitAll(void** comms, int count, const int* devices);
int ncclMemAlloc(void** memory, size_t bytes);
int ncclCommWindowRegister(void* comm, void* memory, size_t bytes, void** window, int flags);
int ncclAllReduce(const void* from, void* to, size_t count, int datatype, int operation, void* comm, cudaStream_t stream);
}

// Both the driver and NCCL return 0 for success.
#define MUST(call)                                            \
  if (int error = (call)) {                                   \
    fprintf(stderr, "line %d: error %d\n", __LINE__, error);  \
    exit(1);                                                  \
  }

constexpr int kUnsupported = 77;
constexpr size_t kBytes = 2 << 20;

__global__ void await_reply(volatile int* reply, volatile int* received) {
  while (*reply == 0) {}
  *received = 1;
}

__global__ void forward(volatile int* from, volatile int* to) { *to = *from; }

template <class Launch>
cudaGraph_t capture(cudaStream_t stream, Launch launch) {
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  launch();
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

CUgreenCtx green_context() {
  CUdevResource all, part;
  CUdevResourceDesc description;
  CUgreenCtx green;
  unsigned parts = 1;
  MUST(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
  MUST(cuDevSmResourceSplitByCount(&part, &parts, &all, nullptr, 0, 8));
  MUST(cuDevResourceGenerateDesc(&description, &part, 1));
  MUST(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  return green;
}

CUstreamBatchMemOpParams write_one(volatile int* word) {
  CUstreamBatchMemOpParams it{};
  it.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, reinterpret_cast<CUdeviceptr>(word), {1}};
  return it;
}

CUstreamBatchMemOpParams await_one(volatile int* word) {
  CUstreamBatchMemOpParams it{};
  it.waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_32, reinterpret_cast<CUdeviceptr>(word), {1}};
  return it;
}

// One rank registers a window, and reduces within it.
void use_window(cudaStream_t stream) {
  constexpr int kSymmetric = 1, kInt32 = 2, kSum = 0;
  void *comm, *memory, *window = nullptr;
  MUST(ncclCommInitAll(&comm, 1, nullptr));
  MUST(ncclMemAlloc(&memory, kBytes));
  MUST(ncclCommWindowRegister(comm, memory, kBytes, &window, kSymmetric));
  if (!window) exit(kUnsupported);
  int* words = static_cast<int*>(memory);
  CHECK(cudaMemsetAsync(words, 1, sizeof(int), stream));
  MUST(ncclAllReduce(words, words + 1024, 1, kInt32, kSum, comm, stream));
  CHECK(cudaStreamSynchronize(stream));
  MUST(zoo::fetch(words + 1024) != 0x01010101);
}

// An object of one GPU is complete, so this does not wait.
void bind_multicast() {
  CUmulticastObjectProp group{1, kBytes, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
  CUmemAllocationProp on_gpu{CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
  on_gpu.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemGenericAllocationHandle object, memory;
  if (CUresult refusal = cuMulticastCreate(&object, &group)) {
    fprintf(stderr, "cuMulticastCreate: error %d\n", refusal);
    exit(kUnsupported);
  }
  MUST(cuMulticastAddDevice(object, 0));
  MUST(cuMemCreate(&memory, kBytes, &on_gpu, 0));
  MUST(cuMulticastBindMem(object, 0, memory, 0, kBytes, 0));
}

int main(int argc, char** argv) {
  if (argc != 3) return fputs("usage: stream_waits WAY SECONDS\n", stderr), 2;
  const std::string way = argv[1];
  volatile int *reply = zoo::mapped(), *received = zoo::mapped(), *result = zoo::mapped(), *spare = zoo::mapped();
  CUcontext context;
  CUevent event;
  CUstream own = zoo::new_stream(), greens;
  CUgreenCtx green = green_context();
  MUST(cuCtxGetCurrent(&context));
  MUST(cuGreenCtxStreamCreate(&greens, green, CU_STREAM_NON_BLOCKING, 0));
  MUST(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  if (way == "window") use_window(own);
  if (way == "multicast") bind_multicast();
  // A kernel's first launch would wait for those that run.
  *spare = 1;
  for (CUstream stream : {own, greens}) {
    await_reply<<<1, 1, 0, stream>>>(spare, spare);
    forward<<<1, 1, 0, stream>>>(spare, spare);
    CHECK(cudaStreamSynchronize(stream));
  }
  std::thread([=] { zoo::sleep(atof(argv[2])), *reply = 1; }).detach();

  auto hang = [&](CUstream stream) { await_reply<<<1, 1, 0, stream>>>(reply, received); };
  CUstream last = own;
  if (way == "context-event") {
    hang(greens);
    MUST(cuCtxRecordEvent(context, event));
    MUST(cuEventSynchronize(event));
  } else if (way == "context-wait") {
    hang(greens);
    MUST(cuGreenCtxRecordEvent(green, event));
    MUST(cuCtxWaitEvent(context, event));
  } else if (way == "green-wait") {
    hang(own);
    MUST(cuEventRecord(event, own));
    MUST(cuGreenCtxWaitEvent(green, event));
    last = greens;
  } else if (way == "update") {
    cudaGraphExec_t graph;
    cudaGraphExecUpdateResultInfo outcome;
    CHECK(cudaGraphInstantiateWithFlags(&graph, capture(own, [&] { forward<<<1, 1, 0, own>>>(spare, spare); }), 0));
    CHECK(cudaGraphExecUpdate(graph, capture(own, [&] { hang(own); }), &outcome));
    CHECK(cudaGraphLaunch(graph, own));
  } else if (way == "batch-wait") {
    CUstreamBatchMemOpParams batch[] = {write_one(spare), await_one(reply), write_one(received)};
    MUST(cuStreamBatchMemOp(own, 3, batch, 0));
  } else if (way == "batch-write") {
    CUstreamBatchMemOpParams batch[] = {write_one(spare), write_one(spare)};
    for (int i = 0; i < 3; i++) {
      MUST(cuStreamBatchMemOp(own, 2, batch, 0));
      forward<<<1, 1, 0, own>>>(spare, spare);
    }
    hang(own);
  } else {
    hang(own);
  }
  forward<<<1, 1, 0, last>>>(received, result);
  CHECK(cudaStreamSynchronize(last));
  return zoo::finish(*result == 1);
}
