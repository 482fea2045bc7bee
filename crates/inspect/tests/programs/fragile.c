// Sleeps in the calls that a ptrace stop would cut short. A byte on stdin ends them all, and the program
// then prints how many ended as they should.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

static int ends[2];
static char block[1 << 20], sink[1 << 16];
static sigset_t signals;

static void *wait_for_signal(void *intact) {
  struct timespec hour = {3600, 0};
  *(int *)intact = sigtimedwait(&signals, NULL, &hour) == SIGUSR1;
  return NULL;
}

static void *write_block(void *intact) {
  *(int *)intact = write(ends[1], block, sizeof block) == sizeof block;
  close(ends[1]);
  return NULL;
}

int main(void) {
  pthread_t waiter, writer;
  int intact[3], poller = epoll_create1(0);
  struct epoll_event event = {.events = EPOLLIN};
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  if (sigprocmask(SIG_BLOCK, &signals, NULL) || pipe(ends) || epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event)) return 1;
  pthread_create(&waiter, NULL, wait_for_signal, &intact[0]);
  pthread_create(&writer, NULL, write_block, &intact[1]);
  dprintf(1, "ready\n");

  intact[2] = epoll_wait(poller, &event, 1, 3600000) == 1;
  kill(getpid(), SIGUSR1);
  while (read(ends[0], sink, sizeof sink) > 0) {}
  pthread_join(waiter, NULL);
  pthread_join(writer, NULL);
  dprintf(1, "%d intact\n", intact[0] + intact[1] + intact[2]);
}
