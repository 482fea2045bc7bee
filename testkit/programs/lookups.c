/* Prints what dlsym finds before and after the driver is loaded. It is not linked against the driver. */
#include "job.h"

static void look_up(void *handle, const char *where) {
    const char *names[] = {"cuLaunchKernel", "cuMemsetD8_v2", "cuInit", "cuNoSuchFunction", "puts", "absent"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        errno = 42;
        void *found = dlsym(handle, names[i]);
        int error_number = errno;
        printf("%s %s: found %d, error %d, errno %d\n", where, names[i], !!found, !!dlerror(), error_number);
    }
}

int main(void) {
    for (int round = 0; round < 3; round++) {
        void *driver = round ? dlopen("libcuda.so.1", RTLD_NOW | (round == 1 ? RTLD_LOCAL : RTLD_GLOBAL)) : NULL;
        look_up(RTLD_DEFAULT, "default");
        look_up(RTLD_NEXT, "next");
        look_up(dlopen(NULL, RTLD_NOW), "program");
        if (!driver) continue;
        look_up(driver, "driver");
        /* An error that the program has not yet read must outlast a driver call. */
        int (*synchronize)(void) = dlsym(driver, "cuCtxSynchronize");
        dlsym(driver, "absent");
        errno = 42;
        synchronize();
        printf("errno %d, ", errno);
        printf("pending error %d\n", !!dlerror());
        dlclose(driver);
    }
}
