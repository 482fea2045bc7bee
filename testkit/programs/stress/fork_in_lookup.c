/* Forks while another thread looks up driver functions. Each child loads a library, which takes the loader's locks. */
#include "job.h"

static void *look_up(void *driver) {
    for (;;) CHECK(dlsym(driver, "cuLaunchKernel"));
    return NULL;
}

int main(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, look_up, dlopen("libcuda.so.1", RTLD_NOW)) == 0);
    for (int i = 0, status; i < 100; i++) {
        if (!fork()) alarm(30), _exit(!dlopen("libm.so.6", RTLD_NOW));
        CHECK(wait(&status) > 0 && status == 0);
    }
    say("done");
}
