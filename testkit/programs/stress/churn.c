/* Waves of more threads than there are rings. They launch again as they end, and one is cancelled inside a wait. */
#include "job.h"

enum { WAVE = 300 };
static Handle function;
static pthread_key_t key;
static pthread_barrier_t all_alive;

static void at_exit(void *unused) { CHECK(launch(function, FINISHES, STREAM) == 0); }

static void *work(void *unused) {
    pthread_setspecific(key, &key);
    CHECK(launch(function, FINISHES, STREAM) == 0);
    pthread_barrier_wait(&all_alive);
    pthread_exit(NULL);
}

static void *wait_in_vain(void *unused) { return (void *)(long)cuStreamSynchronize((Handle)0x200); }
static void *survive(void *unused) { return (void *)(long)launch(kernel("survivor"), FINISHES, STREAM); }

int main(int argc, char **argv) {
    pthread_t threads[WAVE];
    void *result;
    function = kernel("brief");
    pthread_key_create(&key, at_exit);
    pthread_barrier_init(&all_alive, NULL, WAVE);
    for (int waves = atoi(argv[1]); waves--;) {
        for (int i = 0; i < WAVE; i++) CHECK(pthread_create(&threads[i], NULL, work, NULL) == 0);
        for (int i = 0; i < WAVE; i++) pthread_join(threads[i], NULL);
    }
    pthread_create(threads, NULL, survive, NULL), pthread_join(*threads, NULL);
    /* The kernel hangs for as long as nothing comes on stdin. */
    int silent[2];
    CHECK(pipe(silent) == 0 && dup2(silent[0], 0) == 0);
    launch(function, HANGS, (Handle)0x200);
    pthread_create(threads, NULL, wait_in_vain, NULL), pthread_cancel(*threads), pthread_join(*threads, &result);
    CHECK(result == PTHREAD_CANCELED);
    say("done");
}
