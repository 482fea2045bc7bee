/* So many threads or processes each launch once. Then, with "hang", one more waits for a kernel that hangs.
 * The threads stay alive meanwhile. The processes end, and begin only after a line on stdin. */
#include "job.h"

#include <semaphore.h>

static sem_t launched;
static Handle brief;

static void *stay(void *unused) {
    CHECK(launch(brief, FINISHES, STREAM) == 0 && sem_post(&launched) == 0);
    for (;;) pause();
}

__attribute__((noinline)) static void *come_last(void *unused) {
    launch(kernel("latecomer"), HANGS, STREAM);
    say("hanging");
    CHECK(cuStreamSynchronize(STREAM) == 0);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_attr_t small;
    int count = atoi(argv[2]);
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 1 << 17), sem_init(&launched, 0, 0);
    if (!strcmp(argv[1], "threads")) {
        brief = kernel("brief");
        for (int i = 0; i < count; i++) CHECK(pthread_create(&thread, &small, stay, NULL) == 0);
        for (int i = 0; i < count; i++) sem_wait(&launched);
    } else {
        say("ready"), await_line();
        for (int i = 0; i < count; i++) {
            if (!fork()) _exit(launch(kernel("brief"), FINISHES, STREAM));
            wait(NULL);
        }
    }
    if (argc > 3) pthread_create(&thread, &small, come_last, NULL), pthread_join(thread, NULL);
    say("done");
}
