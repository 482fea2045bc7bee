// Threads that wait for mutexes, beside threads that only rest.
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>

static pthread_mutex_t a = PTHREAD_MUTEX_INITIALIZER, b = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t started, never;
static sem_t semaphore;

static void begin(const char *name) {
  prctl(PR_SET_NAME, name);
  pthread_barrier_wait(&started);
}

static void *run(void *which) {
  struct timespec later = {time(NULL) + 3600, 0};
  switch ((long)which) {
    case 0: pthread_mutex_lock(&a), begin("ab"), pthread_mutex_lock(&b); break;
    case 1: pthread_mutex_lock(&b), begin("ba"), pthread_mutex_lock(&a); break;
    case 2: begin("timed"), pthread_mutex_timedlock(&a, &later); break;
    case 3: begin("condition"), pthread_mutex_lock(&guard), pthread_cond_wait(&condition, &guard); break;
    case 4: begin("semaphore"), sem_wait(&semaphore); break;
    case 5: begin("barrier"), pthread_barrier_wait(&never); break;
    case 6: begin("stream"), flockfile(stderr); break;
  }
  return NULL;
}

int main(void) {
  pthread_t threads[7];
  pthread_barrier_init(&started, NULL, 8);
  pthread_barrier_init(&never, NULL, 2);
  sem_init(&semaphore, 0, 0);
  flockfile(stderr);
  for (long i = 0; i < 7; i++) pthread_create(&threads[i], NULL, run, (void *)i);
  begin("main");
  dprintf(1, "ready\n");
  return pthread_join(threads[0], NULL);
}
