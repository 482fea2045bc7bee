/* Loads and unloads the driver and a library that is linked against it. Neither comes back at its old address. */
#include "job.h"

#include <sys/mman.h>

#ifdef LIBRARY
int work(void) { return launch(kernel("linked"), FINISHES, STREAM); }
#else
static void forbid(void *code) {
    void *page = (void *)((size_t)code & -sysconf(_SC_PAGESIZE));
    CHECK(mmap(page, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == page);
}

int main(int argc, char **argv) {
    /* More times than there are thunks. */
    for (int i = 0; i < 600; i++) {
        void *library = dlopen(argv[1], RTLD_NOW);
        int (*work)(void) = dlsym(library, "work"), (*synchronize)(void) = dlsym(library, "cuCtxSynchronize");
        void *in_driver = dlsym(library, "standin_is_hanging");
        CHECK(work() == 0 && synchronize() == 0 && dlclose(library) == 0 && !dlerror());
        forbid(work), forbid(in_driver);
    }
    say("done");
}
#endif
