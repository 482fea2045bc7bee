/* Uses the collector: nested phases, a second thread, more than 16 phases, and work that outlasts its phase. */
#include "job.h"

#include "cupti_collector.h"

_Static_assert(sizeof(CuptiCollector) == 2336, "the library and the Python example rely on it");
static CuptiCollector col;
static Handle function;

static void *launch_one(void *phase) {
    if (phase) cupti_collector_phase_begin(&col, phase);
    launch(function, FINISHES, (Handle)0x200);
    if (phase) cupti_collector_phase_end(&col);
    return NULL;
}

static void in_thread(char *phase) {
    pthread_t thread;
    pthread_create(&thread, NULL, launch_one, phase), pthread_join(thread, NULL);
}

int main(void) {
    char name[32] = "outer";
    CuptiCollector second;
    CHECK(cupti_collector_init(&col) == 0 && col.initialized && col.kind_count == 16 && !col.current_phase);
    function = kernel("work");
    launch_one(NULL);
    cupti_collector_phase_begin(&col, name);
    strcpy(name, "overwritten");
    launch_one("in \"quotes\"\\\n\x1b");
    in_thread("own thread");
    in_thread(NULL);
    CHECK(col.current_phase == col.phases && !strcmp(col.phases[0].name, "outer") && col.phases[0].kernel_count == 1);
    launch(function, HANGS, STREAM);
    cupti_collector_phase_end(&col);

    cupti_collector_phase_begin(&col, "waits");
    cuCtxSynchronize();
    cuMemcpyDtoH_v2(name, "twelve bytes", 12);
    cupti_collector_phase_end(&col);
    for (int i = 0; i < 20; i++) launch_one("many");
    CHECK(col.phase_count == 16 && col.kinds[0].records == 25 && col.kinds[0].status == KIND_STATUS_ENABLED);

    int status;
    if (fork() == 0) cupti_collector_flush(&col), cupti_collector_destroy(&col), exit(0);
    CHECK(wait(&status) > 0 && status == 0);
    cupti_collector_print(&col);
    CHECK(cupti_collector_write_json(&col, "collected.json") == 0);
    cupti_collector_destroy(&col);
    CHECK(!col.initialized && !strcmp(col.phases[0].name, "outer") && cupti_collector_write_json(&col, "no.json") == -1);
    CHECK(cupti_collector_init(&second) == 0 && second.kinds[0].records == 0);
    cupti_collector_destroy(&second);
    launch_one(NULL);
}
