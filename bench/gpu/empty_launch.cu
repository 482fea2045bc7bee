// A worker for turns.py: reads a number of launches, and answers with the seconds for each.
#include <chrono>
#include <cstdio>

__global__ void empty() {}

int main(int argc, char** argv) {
  FILE* requests = argc == 3 ? fopen(argv[1], "r") : nullptr;
  FILE* replies = requests ? fopen(argv[2], "w") : nullptr;
  if (!replies) return fputs("usage: empty_launch REQUESTS REPLIES\n", stderr), 2;

  for (int launches; fscanf(requests, "%d", &launches) == 1 && launches > 0;) {
    // The first launch pays for the switch from another process.
    empty<<<1, 1>>>();
    cudaDeviceSynchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < launches; i++) empty<<<1, 1>>>();
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    cudaDeviceSynchronize();
    if (cudaError_t error = cudaGetLastError())
      return fprintf(stderr, "%s\n", cudaGetErrorString(error)), 1;
    fprintf(replies, "%.12f\n", spent.count() / launches);
    fflush(replies);
  }
}
