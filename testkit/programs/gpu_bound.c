/* Is healthy, and nearly always inside a wait for the GPU, until stdin ends. */
#include "job.h"

#include <poll.h>

int main(void) {
    Handle function = kernel("lengthy");
    for (int step = 0; !poll(&(struct pollfd){0, POLLIN}, 1, 0); step++) {
        CHECK(launch(function, LASTS + 100000, STREAM) == 0 && cuStreamSynchronize(STREAM) == 0);
        if (step == 40) say("four seconds on");
    }
}
