/* What shows CUPTI's start from outside. With -DDRIVER it is a libcuda.so.1 that has tables. With -DTOOL it is a
 * library that fetches some when it starts. With -DRUNTIME it has a synchronize that sleeps.
 * Otherwise it is a job that starts the tool with as many as its argument says,
 * then spins in a call named by its second argument, or echoes its input. */
#include <dlfcn.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined DRIVER
static const char tables[64][16] = {"table"};
const void *table(int number) { return tables[number]; }
#elif defined RUNTIME
void cudaStreamSynchronize(int seconds) { sleep(seconds); }
#elif defined TOOL
const void *fetched[64];
void start(int count) {
    const void *(*table)(int) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "table");
    for (int i = 0; i < count; i++) fetched[i] = table(i);
}
#else
void start(int count);

static void spin(void) {
    for (struct pollfd input = {0, POLLIN}; !poll(&input, 1, 0);)
        for (volatile int i = 0; i < 1000000; i++) {}
}
void cudaDeviceSynchronize(void) { spin(); }
void cudaLaunchKernel(void) { pause(); }

int main(int argc, char **argv) {
    start(atoi(argv[1]));
    puts("ready"), fflush(stdout);
    if (argc > 2) strcmp(argv[2], "launch") ? cudaDeviceSynchronize() : cudaLaunchKernel();
    for (char byte; read(0, &byte, 1) == 1;) putchar(byte), fflush(stdout);
}
#endif
