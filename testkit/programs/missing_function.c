/* Is linked against a function that the old driver lacks. */
#include "job.h"

int main(void) {
    struct LaunchConfig config = {{1, 1, 1}, {1, 1, 1}};
    printf("%d\n", cuLaunchKernelEx(&config, kernel("new"), NULL, NULL));
}
