// A worker for turns.py: reads a number of sends, and answers with the seconds for each call of NCCL.
// One rank sends to itself. The calls are grouped, so that what is timed is NCCL's part and not a launch.
#include <chrono>
#include <cstdio>

extern "C" {
int ncclCommInitAll(void** comms, int count, const int* devices);
int ncclGroupStart();
int ncclGroupEnd();
int ncclSend(const void* from, size_t count, int datatype, int peer, void* comm, cudaStream_t stream);
int ncclRecv(void* to, size_t count, int datatype, int peer, void* comm, cudaStream_t stream);
}

int main(int argc, char** argv) {
  FILE* requests = argc == 3 ? fopen(argv[1], "r") : nullptr;
  FILE* replies = requests ? fopen(argv[2], "w") : nullptr;
  if (!replies) return fputs("usage: collective_cost REQUESTS REPLIES\n", stderr), 2;
  constexpr int kFloat32 = 7;
  void* comm;
  float* values;
  if (cudaMalloc(&values, 64) || ncclCommInitAll(&comm, 1, nullptr)) return 1;

  for (int sends; fscanf(requests, "%d", &sends) == 1 && sends > 0;) {
    int failed = ncclGroupStart();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < sends; i++) {
      failed |= ncclSend(values, 1, kFloat32, 0, comm, nullptr);
      failed |= ncclRecv(values + 8, 1, kFloat32, 0, comm, nullptr);
    }
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    if (failed || ncclGroupEnd() || cudaDeviceSynchronize()) return 1;
    fprintf(replies, "%.12f\n", spent.count() / (2 * sends));
    fflush(replies);
  }
}
