/* Uses no GPU. It says whether it has a ring. */
#include "job.h"

int main(void) {
    char line[512];
    int rings = 0;
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);) rings += !!strstr(line, "memfd:gpuwhy");
    printf("%d rings, puts %d\n", rings, !!dlsym(RTLD_DEFAULT, "puts"));
    return 5;
}
