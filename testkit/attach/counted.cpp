// Holds counters where rocSHMEM does, and waits for its input to end. With -DPROFILE it has them at all.
// The layout follows rocSHMEM's stats.hpp, backend_bc.hpp and ipc/backend_ipc.cpp. An argument makes it crash.
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <vector>

namespace rocshmem {

enum rocshmem_stats { NUM_PUT = 0, NUM_GET, NUM_QUIET, NUM_BARRIER_ALL_WG, NUM_STATS };
enum rocshmem_host_stats { NUM_HOST_PUT = 0, NUM_HOST_BARRIER_ALL, NUM_HOST_STATS };
enum class BackendType { GDA_BACKEND, RO_BACKEND, IPC_BACKEND };

template <class Count, int I>
struct Stats {
#ifdef PROFILE
  Count stats[I] = {};
  void add(int index, int count) { stats[index] += count; }
#else
  void add(int, int) {}
#endif
};

struct Context {
  int num_pes = 2;
  Stats<unsigned long long, NUM_STATS> ctxStats;
  Stats<std::atomic_ullong, NUM_HOST_STATS> ctxHostStats;
};

struct IPCContext : Context {
  char more[40] = {1};
};

struct Backend {
  virtual ~Backend() = default;
  Stats<unsigned long long, NUM_STATS> globalStats;
  int my_pe = 1;
  BackendType type = BackendType::IPC_BACKEND;
  std::vector<Context*> list_of_ctxs;
};

struct IPCBackend : Backend {
  IPCContext* ctx_array = new IPCContext[41];
};

namespace envvar {
struct {
  size_t value = 40;
} max_num_contexts;
}  // namespace envvar

struct rocshmem_ctx_t {
  void* ctx_opaque;
} ROCSHMEM_HOST_CTX_DEFAULT;
Backend* backend;

}  // namespace rocshmem

int main(int argc, char**) {
  using namespace rocshmem;
  auto* ipc = new IPCBackend;
  auto* usual = new Context;
  backend = ipc, ROCSHMEM_HOST_CTX_DEFAULT.ctx_opaque = usual;
  ipc->list_of_ctxs = {new Context, new Context};
  ipc->ctx_array[0].ctxStats.add(NUM_PUT, 8000);
  ipc->ctx_array[39].ctxStats.add(NUM_PUT, 192);
  ipc->ctx_array[3].ctxStats.add(NUM_BARRIER_ALL_WG, 4);
  // Past the pool's end.
  ipc->ctx_array[envvar::max_num_contexts.value].ctxStats.add(NUM_GET, 1);
  for (Context* context : ipc->list_of_ctxs) context->ctxHostStats.add(NUM_HOST_PUT, 3);
  usual->ctxHostStats.add(NUM_HOST_BARRIER_ALL, 2);
  if (argc > 1) __builtin_trap();
  for (char byte; read(0, &byte, 1) == 1;) printf("%c", byte), fflush(stdout);
}
