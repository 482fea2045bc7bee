/* Launches from copies of a library, each of which is then cut short again and again, as by a rebuild in place. */
#include "job.h"

#include <fcntl.h>
#include <time.h>

int main(int argc, char **argv) {
    static char bytes[1 << 20];
    ssize_t size = read(open(argv[1], O_RDONLY), bytes, sizeof bytes);
    for (int copy = 0; copy < 20; copy++) {
        char path[32];
        sprintf(path, "./copy-%d.so", copy);
        CHECK(write(creat(path, 0600), bytes, size) == size);
        int (*work)(void) = dlsym(dlopen(path, RTLD_NOW), "work");
        /* What the job has mapped stays whole. */
        int file = (unlink(path), creat(path, 0600));
        CHECK(work() == 0);
        for (clock_t end = clock() + CLOCKS_PER_SEC / 25; clock() < end;)
            CHECK(pwrite(file, bytes, size, 0) == size && usleep(30) == 0 && ftruncate(file, 0) == 0);
    }
}
