// One row index is a padding value, far outside the table. With --graph it runs in a CUDA graph.
#include <climits>

#include "zoo.h"

constexpr int kRows = 256, kWidth = 1024;

__global__ void mark_rows(int* table, const volatile int* rows) {
  const size_t row = rows[blockIdx.x * blockDim.x + threadIdx.x];
  table[row * kWidth] = 7;  // mark: store
}

int main(int argc, char** argv) {
  int* table = zoo::on_device(kRows * kWidth);
  volatile int* rows = zoo::mapped(kRows);
  for (int i = 0; i < kRows; i++) rows[i] = i;
  cudaStream_t stream = zoo::new_stream();
  if (!zoo::is_twin(argc, argv)) {
    rows[170] = INT_MAX;
    zoo::announce();
  }

  if (zoo::has_flag(argc, argv, "--graph")) {
    cudaGraph_t graph;
    cudaGraphExec_t step;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    mark_rows<<<kRows / 64, 64, 0, stream>>>(table, rows);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&step, graph, 0));
    CHECK(cudaGraphLaunch(step, stream));
  } else {
    mark_rows<<<kRows / 64, 64, 0, stream>>>(table, rows);
  }

  CHECK(cudaStreamSynchronize(stream));
  return zoo::finish(zoo::fetch(table + 170 * kWidth) == 7);
}
