/* Loads two libraries, each with an NCCL of its own, the second globally. -DNCCL=ID builds one, and -DUSER its user. */
#define _GNU_SOURCE
#include "nccl.h"

#include <dlfcn.h>
#include <stdio.h>

#if defined NCCL
int ncclCommInitRank(Comm *comm, int size, UniqueId id, int rank) { return size == 4 && id.unused[30] == 9 && rank == 3 ? NCCL : 0; }
#elif defined USER
int use(void) { return ncclCommInitRank(NULL, 4, (UniqueId){.unused[30] = 9}, 3) % 100; }
#else
int main(int argc, char **argv) {
    printf("%s", dlsym(RTLD_DEFAULT, "ncclCommInitRank") || dlsym(dlopen(NULL, RTLD_NOW), "ncclCommInitRank") ? "some" : "none");
    int (*first)(void) = dlsym(dlopen(argv[1], RTLD_NOW), "use");
    printf(" %d", first());
    int (*second)(void) = dlsym(dlopen(argv[2], RTLD_NOW | RTLD_GLOBAL), "use");
    printf(" %d", second());
    printf(" %d\n", first());
}
#endif
