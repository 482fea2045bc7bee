/* A handler on a stack of its own launches, wherever a fast timer interrupts launches and lookups. */
#include "job.h"

#include <sys/time.h>

static Handle function;
static volatile sig_atomic_t handled;

static void handle(int signal) {
    int before = errno;
    CHECK(launch(function, FINISHES, STREAM) == 0 && errno == before);
    handled++;
}

int main(int argc, char **argv) {
    function = kernel("interrupted");
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_ONSTACK}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    while (handled < atoi(argv[1])) {
        /* After a dlclose, the black box finds everything anew. */
        dlclose(dlopen(NULL, RTLD_NOW));
        for (int i = 0; i < 4; i++) CHECK(dlsym(RTLD_DEFAULT, "cuLaunchKernel") && launch(function, FINISHES, STREAM) == 0);
    }
    setitimer(ITIMER_REAL, &(struct itimerval){}, NULL);
    launch(kernel("survivor"), FINISHES, STREAM);
    say("done");
}
