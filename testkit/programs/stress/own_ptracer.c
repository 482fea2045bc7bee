/* Names its own ptracer before the black box has started, and dies if anyone names another.
 * With an argument it only forbids that, and runs the program that follows. */
#include "job.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static void begin(int argc) {
    struct sock_filter no_ptracer[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_prctl, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PR_SET_PTRACER, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (argc == 1) prctl(PR_SET_PTRACER, getppid(), 0, 0, 0);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, no_ptracer}) == 0);
}
__attribute__((used, section(".preinit_array"))) static void (*early)(int) = begin;

int main(int argc, char **argv) {
    if (argc > 1) execv(argv[1], argv + 1);
    say("done");
}
