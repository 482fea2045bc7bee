/* What shows CUPTI's start from outside. With -DDRIVER it is a libcuda.so.1 that has tables, and a synchronize that
 * spins. With -DTOOL it is a library that fetches some tables when it starts. Otherwise it is a job that starts the
 * tool with as many as its argument says. With `launch` it then blocks in a launch. With a number it makes one
 * synchronize of that many seconds after another. Once there is input, it echoes it. */
#include <dlfcn.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define HAS_INPUT poll(&(struct pollfd){0, POLLIN}, 1, 0)

#if defined DRIVER
static const char tables[64][16] = {"table"};
const void *table(int number) { return tables[number]; }
static void spin(time_t until) {
    /* A wait may rewrite much of its own stack. */
    volatile long scratch[1024];
    for (long round = 0; !HAS_INPUT && time(NULL) < until; round++)
        for (int i = 0; i < 1000000; i++) scratch[i % 1024] = round;
    (void)scratch[0];
}
void cuCtxSynchronize(int seconds) { spin(time(NULL) + seconds); }
#elif defined TOOL
const void *fetched[64];
void start(int count) {
    const void *(*table)(int) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "table");
    for (int i = 0; i < count; i++) fetched[i] = table(i);
}
#else
void start(int count);

void cudaLaunchKernel(void) { pause(); }

static void train(int seconds) {
    void (*synchronize)(int) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxSynchronize");
    for (volatile int step = 0; !HAS_INPUT; step++) synchronize(seconds);
}

int main(int argc, char **argv) {
    start(atoi(argv[1]));
    puts("ready"), fflush(stdout);
    if (argc > 2) strcmp(argv[2], "launch") ? train(atoi(argv[2])) : cudaLaunchKernel();
    for (char byte; read(0, &byte, 1) == 1;) putchar(byte), fflush(stdout);
}
#endif
