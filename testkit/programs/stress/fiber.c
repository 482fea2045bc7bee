/* Switches to a stack of its own, of which unwind tables know nothing, and calls the driver from its very top.
 * The frame that it has left is larger than what remains before the guard page. */
#include "job.h"

#include <sys/mman.h>

static Handle function;

static void work(void) { CHECK(launch(function, FINISHES, STREAM) == 0 && cuStreamSynchronize(STREAM) == 0); }

__attribute__((noinline)) static void call_on(char *top, void *callee) {
    volatile char large_frame[6000];
    large_frame[0] = 1;
#ifdef __x86_64__
    __asm__ volatile("mov %%rsp, %%rbx; mov %0, %%rsp; call *%1; mov %%rbx, %%rsp" ::"r"(top), "r"(callee)
                     : "rbx", "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "memory", "cc");
#else
    __asm__ volatile("mov x19, sp; mov sp, %0; blr %1; mov sp, x19" ::"r"(top), "r"(callee)
                     : "x19", "x30", "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12",
                       "x13", "x14", "x15", "x16", "x17", "x18", "memory", "cc");
#endif
    large_frame[1] = large_frame[0];
}

static void *run_fiber(void *unused) {
    enum { BYTES = 1 << 16 };
    char *stack = (char *)mmap(NULL, 3 * BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + BYTES;
    CHECK(mprotect(stack, BYTES, PROT_READ | PROT_WRITE) == 0);
    call_on(stack + BYTES - 512, work);
    call_on(stack + BYTES, cuCtxSynchronize);
    work();
    return unused;
}

int main(void) {
    pthread_t thread;
    function = kernel("on_a_fiber");
    run_fiber(NULL);
    CHECK(pthread_create(&thread, NULL, run_fiber, NULL) == 0 && pthread_join(thread, NULL) == 0);
    say("done");
}
