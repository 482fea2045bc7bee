/* Without a GPU, init fails and the other calls do nothing. */
#include "job.h"

#include "cupti_collector.h"

int main(void) {
    CuptiCollector col;
    memset(&col, 0xff, sizeof col);
    cupti_collector_flush(&col), cupti_collector_flush(NULL);
    CHECK(cupti_collector_init(&col) == -1 && !col.initialized && !col.phase_count);
    cupti_collector_phase_begin(&col, "phase"), cupti_collector_phase_end(&col), cupti_collector_print(&col);
    CHECK(cupti_collector_write_json(&col, "no.json") == -1);
    cupti_collector_destroy(&col);
}
