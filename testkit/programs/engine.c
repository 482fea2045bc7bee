/* Threads without Python: an autograd thread, which launches and then calls a backward function, and another. */
#include "job.h"

static void (*backward_function)(void);

static void *autograd(void *function) {
    pthread_setname_np(pthread_self(), "pt_autograd_0");
    cuLaunchKernel(function, 1001, 1, 1, 1, 1, 1, FINISHES, STREAM, NULL, NULL);
    backward_function();
    return NULL;
}

static void *loader(void *function) {
    cuLaunchKernel(function, 1002, 1, 1, 1, 1, 1, FINISHES, STREAM, NULL, NULL);
    return NULL;
}

void run_engine(Handle function, void (*backward)(void)) {
    pthread_t thread;
    backward_function = backward;
    pthread_create(&thread, NULL, autograd, function), pthread_join(thread, NULL);
    pthread_create(&thread, NULL, loader, function), pthread_join(thread, NULL);
}
