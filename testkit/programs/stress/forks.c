/* Four threads each fork as many children as the argument says, four at a time. Every child launches once. */
#include "job.h"

static Handle function;

static void *storm(void *count) {
    for (long i = 0; i < (long)count; i += 4) {
        pid_t children[4];
        for (int j = 0; j < 4; j++)
            if (!(children[j] = fork())) _exit(launch(function, FINISHES, STREAM));
        for (int j = 0, status; j < 4; j++) CHECK(waitpid(children[j], &status, 0) > 0 && status == 0);
    }
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[4];
    function = kernel("in_a_child");
    for (int i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, storm, (void *)atol(argv[1])) == 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    say("done");
}
