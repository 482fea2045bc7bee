// A kernel waits for a batch that the host forgot to publish. With --graph it runs in a CUDA graph.
#include "zoo.h"

__global__ void consume_batch(volatile int* published, int* total) {
  while (*published == 0) {}
  atomicAdd(total, 1);
}

int main(int argc, char** argv) {
  volatile int* published = zoo::mapped();
  int* total = zoo::on_device();
  cudaStream_t stream = zoo::new_stream();

  if (zoo::has_flag(argc, argv, "--graph")) {
    cudaGraph_t graph;
    cudaGraphExec_t step;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    consume_batch<<<2, 64, 0, stream>>>(published, total);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&step, graph, 0));
    CHECK(cudaGraphLaunch(step, stream));
  } else {
    consume_batch<<<2, 64, 0, stream>>>(published, total);
  }

  if (zoo::is_twin(argc, argv)) *published = 1;
  else zoo::begin_hang([=] { *published = 1; });
  CHECK(cudaStreamSynchronize(stream));
  return zoo::finish(zoo::fetch(total) == 128);
}
