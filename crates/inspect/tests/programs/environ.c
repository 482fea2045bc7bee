// With "wipe", moves its environment and zeroes the original, as those who set a title do.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    for (char **entry = environ; *entry && argc > 1 && !strcmp(argv[1], "wipe"); entry++) {
        char *original = *entry;
        *entry = strdup(original);
        memset(original, 0, strlen(original));
    }
    puts("ready");
    fflush(stdout);
    return pause();
}
