/* After a launch, it takes 800 MiB of address space. */
#include "job.h"

int main(void) {
    launch(kernel("hungry"), FINISHES, STREAM);
    void *volatile memory = malloc(800 << 20);
    CHECK(memory);
    say("done");
}
