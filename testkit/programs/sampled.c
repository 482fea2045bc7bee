/* `sampled CUBIN STEP...` loads a module, and takes the steps in order. */
#include "job.h"

#include <fcntl.h>

#define KERNEL "_Z12gather_tilesPViPi"
#define IS(name) !strcmp(*step, name)
static char image[1 << 20] __attribute__((aligned(8)));

/* Two modules take turns. They differ in a byte that ELF does not use, and in their kernel's name. */
static void *reload(void *unused) {
    static pthread_mutex_t one_address = PTHREAD_MUTEX_INITIALIZER;
    for (int round = 0; round < 500; round++) {
        Handle module;
        pthread_mutex_lock(&one_address);
        image[15] = round % 2;
        cuModuleLoadData(&module, image);
        launch(kernel(round % 2 ? "other" : KERNEL), FINISHES, STREAM);
        cuModuleUnload(module);
        pthread_mutex_unlock(&one_address);
        usleep(1000);
    }
    return unused;
}

int main(int argc, char **argv) {
    Handle context, module, graph;
    pthread_t thread;
    CHECK(read(open(argv[1], O_RDONLY), image, sizeof image) > 0 && cuInit(0) == 0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuModuleLoadData(&module, image);
    Handle usual = kernel(KERNEL);
    for (char **step = argv + 2; *step; step++) {
        for (int i = 0; i < (IS("briefly") ? 10 : IS("steadily") ? 1500 : 0); i++) launch(usual, FINISHES, STREAM), usleep(1000);
        if (IS("reload")) pthread_create(&thread, NULL, reload, NULL), reload(NULL), pthread_join(thread, NULL);
        if (IS("again")) cuModuleUnload(module), cuModuleLoadData(&module, image), usual = kernel(KERNEL);
        if (IS("hang")) launch(usual, HANGS, STREAM), cuCtxSynchronize();
        if (IS("collective")) launch(kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL"), FINISHES, STREAM);
        if (IS("persistent")) launch(kernel("server"), HANGS, (Handle)0x200);
        if (IS("graph")) cuStreamBeginCapture_v2(STREAM, 0), cuStreamEndCapture(STREAM, &graph), cuGraphLaunch(graph, STREAM);
        if (IS("release")) cuDevicePrimaryCtxRelease_v2(0), _exit(0);
        if (IS("fork") && !fork()) cuModuleUnload(module), exit(0);
        if (IS("fork")) CHECK(wait(&argc) > 0 && argc == 0);
        if (IS("subscribe")) CHECK(((int (*)(void *, void *, void *))dlsym(dlopen(getenv("GPUWHY_CUPTI"), RTLD_NOW), "cuptiSubscribe"))(NULL, NULL, NULL) == 0);
        if (IS("say")) say("there");
    }
}
