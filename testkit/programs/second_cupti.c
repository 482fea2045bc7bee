/* Subscribes through a copy of CUPTI of its own, as Proton does. The argument is its path. */
#include "job.h"

int main(int argc, char **argv) {
    launch(kernel("before"), FINISHES, STREAM);
    int (*subscribe)(void *, void *, void *) = dlsym(dlopen(argv[1], RTLD_NOW), "cuptiSubscribe");
    return subscribe(NULL, NULL, NULL);
}
