/* A fork meets a lookup that holds the loader's lock for two seconds, and the child loads a library.
 * With an argument, the fork comes first and is as slow, like that of a very large process. */
#include "job.h"

#include <link.h>
#include <stdatomic.h>
#include <time.h>

typedef int (*Visit)(struct dl_phdr_info *, size_t, void *);
static int (*iterate)(Visit, void *), fork_is_slow;
static atomic_int may_look, has_lock;
static __thread Visit slowed;
static __thread int is_slow;

static int visit_slowly(struct dl_phdr_info *object, size_t size, void *data) {
    int result = slowed(object, size, data);
    if (is_slow) {
        is_slow = 0;
        has_lock = 1;
        sleep(2);
    }
    return result;
}

int dl_iterate_phdr(Visit visit, void *data) {
    if (!iterate) iterate = dlvsym(RTLD_NEXT, "dl_iterate_phdr", "GLIBC_2.2.5") ?: dlvsym(RTLD_NEXT, "dl_iterate_phdr", "GLIBC_2.17");
    return slowed = visit, iterate(visit_slowly, data);
}

static void *look_up(void *driver) {
    while (!may_look) usleep(1000);
    is_slow = 1;
    CHECK(dlsym(driver, "cuLaunchKernel"));
    has_lock = 1;
    return NULL;
}

static void prepare(void) {
    may_look = 1;
    for (time_t began = time(NULL); fork_is_slow && !has_lock && time(NULL) < began + 3;) {}
}

/* A handler that is registered before the black box's runs after it. */
static void register_early(void) { pthread_atfork(prepare, NULL, NULL); }
__attribute__((used, section(".preinit_array"))) static void (*early)(void) = register_early;

int main(int argc, char **argv) {
    pthread_t thread;
    int status;
    fork_is_slow = argc > 1, may_look = !fork_is_slow;
    CHECK(pthread_create(&thread, NULL, look_up, dlopen("libcuda.so.1", RTLD_NOW)) == 0);
    while (!fork_is_slow && !has_lock) usleep(1000);
    if (!fork()) alarm(20), _exit(!dlopen("libm.so.6", RTLD_NOW));
    CHECK(wait(&status) > 0 && status == 0);
    say("done");
}
