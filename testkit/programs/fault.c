/* A kernel faults, and the error shows in a later copy. */
#include "job.h"

int main(void) {
    int from = 0, to;
    launch(kernel("finished_well"), FINISHES, STREAM);
    cuStreamSynchronize(STREAM);
    launch(kernel("scatter_rows"), FAULTS, STREAM);
    return cuMemcpyDtoH_v2(&to, &from, sizeof to) ? 7 : 0;
}
