/* After the first launch of a kernel from one place, any system call, allocation or lock in a launch ends this program. */
#include "job.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static volatile int forbidden;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);

void *malloc(size_t bytes) { return CHECK(!forbidden), __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return CHECK(!forbidden), __libc_calloc(count, bytes); }
int pthread_mutex_lock(pthread_mutex_t *mutex) { return CHECK(!forbidden), pthread_mutex_trylock(mutex); }

int main(void) {
    struct sock_filter only_exit[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    Handle function = kernel("hot");
    for (int i = 0; i <= 100000; i++) {
        launch(function, FINISHES, STREAM);
        if (forbidden) continue;
        CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
        CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, only_exit}) == 0);
        forbidden = 1;
    }
    _exit(0);
}
