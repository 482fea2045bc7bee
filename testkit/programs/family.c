/* Launches from a parent, a forked child, a child of the bare system call, and after an exec. */
#include "job.h"

#include <sys/syscall.h>

static void in_child(pid_t pid, const char *name) {
    if (pid == 0) _exit(name ? launch(kernel(name), FINISHES, STREAM) : 0);
    int status;
    CHECK(waitpid(pid, &status, 0) == pid && status == 0);
}

int main(int argc, char **argv) {
    if (argc > 1) return launch(kernel("after_exec"), FINISHES, STREAM);
    launch(kernel("parent_before"), FINISHES, STREAM);
    in_child(fork(), "forked");
    in_child(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0), "raw_forked");
    in_child(fork(), NULL);
    launch(kernel("parent_after"), FINISHES, STREAM);
    execv(argv[0], (char *[]){argv[0], "again", NULL});
}
