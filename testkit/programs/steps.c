/* Takes as many steps as the first argument says. With a second argument, it then kills itself. */
#include "job.h"

int main(int argc, char **argv) {
    Handle forward = kernel("forward");
    for (int step = atoi(argv[1]); step--; usleep(5000)) {
        for (int i = 0; i < 500; i++) cuLaunchKernel(forward, rand(), 1, 1, 32, 1, 1, FINISHES, STREAM, NULL, NULL);
        CHECK(cuStreamSynchronize(STREAM) == 0);
        free(malloc(100));
    }
    launch(kernel("last_words"), FINISHES, STREAM);
    if (argc > 2) raise(SIGKILL);
    say("done");
}
