/* Launches through frames of several shapes. Each launch's grid is the line that it must be traced to. */
#include "job.h"

#include <alloca.h>
#include <ucontext.h>

static Handle function;
static volatile int sink;

__attribute__((noipa)) static void runtime(int line) {
    sink = cuLaunchKernel(function, line, 1, 1, 1, 1, 1, FINISHES, STREAM, NULL, NULL);
}

__attribute__((noipa)) static void variable_frame(int line) {
    sink = *(volatile char *)memset(alloca(line), 0, line), runtime(line), sink++;
}

__attribute__((noipa)) static void large_frame(int line) {
    volatile char space[100000];
    space[line] = 1, variable_frame(line), sink = space[line];
}

__attribute__((noipa)) static void early_returns(int line) {
    for (int i = 0; i < line; i++)
        if (sink == -i - 5 || getpid() == -1) return;
    large_frame(line), sink++;
}

static void *in_thread(void *unused) { return early_returns(__LINE__), sink++, unused; }
static void in_coroutine(void) { runtime(__LINE__), sink++; }

int main(void) {
    static ucontext_t back, coroutine;
    pthread_t thread;
    function = kernel("work");
    for (int i = 0; i < 3; i++) {
        runtime(__LINE__);
        runtime(__LINE__);
        early_returns(__LINE__);
    }
    pthread_create(&thread, NULL, in_thread, NULL), pthread_join(thread, NULL);
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, coroutine.uc_link = &back;
    makecontext(&coroutine, in_coroutine, 0), swapcontext(&back, &coroutine);
}
