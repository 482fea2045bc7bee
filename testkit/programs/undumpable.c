/* Hangs in a process whose memory others may not read. */
#include "job.h"

#include <sys/prctl.h>

int main(void) {
    prctl(PR_SET_DUMPABLE, 0);
    launch(kernel("await_reply"), HANGS, STREAM);
    return cuCtxSynchronize();
}
