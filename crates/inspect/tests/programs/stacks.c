// Threads that sleep at the end of known call chains.
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))
static pthread_barrier_t started;
static volatile int work, size = 3000;

static void begin(const char *name) {
  prctl(PR_SET_NAME, name);
  pthread_barrier_wait(&started);
}

// Leaves return addresses behind, where the next call will have its buffer.
KEEP void litter(int depth) {
  if (depth) litter(depth - 1);
  work++;
}

KEEP void with_buffer(void) {
  char buffer[2048];
  work += read(0, buffer, 1);
}

KEEP void with_alloca(void) { work += read(0, alloca(size), 1); }

static inline __attribute__((always_inline)) void inlined(void) { work += pause(); }

KEEP void handler(int signal) {
  inlined();
  work += signal;
}

KEEP void *buffer_thread(void *unused) {
  void (*volatile call)(void) = with_buffer;
  begin("buffer");
  litter(100);
  call();
  return unused;
}

KEEP void *alloca_thread(void *unused) {
  begin("alloca");
  litter(100);
  with_alloca();
  return unused;
}

// On Arm, `syscall` leaves its return address in a register.
KEEP void into_leaf(void) { work += syscall(SYS_ppoll, 0, 0, 0, 0, 0); }

KEEP void *leaf_thread(void *unused) {
  begin("leaf");
  litter(100);
  into_leaf();
  return unused;
}

KEEP void *signal_thread(void *unused) {
  begin("signal");
  signal(SIGUSR1, handler);
  raise(SIGUSR1);
  return unused;
}

int main(int argc, char **argv) {
  void *(*bodies[])(void *) = {buffer_thread, alloca_thread, leaf_thread, signal_thread};
  pthread_t thread;
  pthread_barrier_init(&started, NULL, 5);
  for (int i = 0; i < 4; i++) pthread_create(&thread, NULL, bodies[i], NULL);
  begin("main");
  if (argc > 1 && argv[1][0] == 'u') prctl(PR_SET_DUMPABLE, 0);
  dprintf(1, "ready\n");
  if (argc > 1 && argv[1][0] == 'e') pthread_exit(NULL);
  with_buffer();
  return work;
}
