/* The first driver calls come from a coroutine whose stack has 4 KiB, with guard pages around it. */
#include "job.h"

#include <sys/mman.h>
#include <ucontext.h>

static struct { char name[256]; int loaded; } function = {"cramped"};

static void work(void) { CHECK(launch(&function, FINISHES, STREAM) == 0 && cuStreamSynchronize(STREAM) == 0); }

int main(void) {
    static ucontext_t home, coroutine;
    size_t page = sysconf(_SC_PAGESIZE);
    char *stack = (char *)mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + page;
    CHECK(mprotect(stack, page, PROT_READ | PROT_WRITE) == 0 && getcontext(&coroutine) == 0);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 4096}, coroutine.uc_link = &home;
    makecontext(&coroutine, work, 0);
    CHECK(swapcontext(&home, &coroutine) == 0);
    say("done");
}
