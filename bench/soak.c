/* Launches as many kernels as the first argument says, at most as many a second as the second says, or at full speed. */
#include "job.h"

#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    enum { STEP = 500 };
    Handle kernels[32];
    char name[32];
    for (int i = 0; i < 32; i++) sprintf(name, "kernel_%d", i), kernels[i] = kernel(name);
    long launches = atol(argv[1]), done = 0, leak = atol(argv[3]);
    double rate = atof(argv[2]), due = now();
    for (long step = 0; done < launches; step++) {
        /* Streams and grids keep changing, so that whatever remembers them must forget too. */
        Handle stream = (Handle)(0x100 + step / 16 * 8);
        for (int i = 0; i < STEP && done < launches; i++, done++)
            cuLaunchKernel(kernels[i % 32], i ? i % 32 + 1 : step + 1, 1, 1, 128, 1, 1, FINISHES, stream, NULL, NULL);
        CHECK(cuStreamSynchronize(stream) == 0);
        if (leak) *(volatile char *)malloc(leak) = 1;
        if (step % 64 == 0 || done == launches) dprintf(1, "%ld\n", done);
        /* Time that was lost is not made up in a burst. */
        double ahead = rate ? (due += STEP / rate) - now() : 0;
        if (ahead > 1e-3) usleep(ahead * 1e6);
        if (ahead < -1e-3) due = now();
    }
    await_line();
}
