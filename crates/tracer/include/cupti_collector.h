/* Counts CUPTI's activity records by kind and by phase. Link with -lcupti_collector.
 *
 * A process has one collector at a time, and any thread may call it. Without a GPU, cupti_collector_init
 * returns -1 and the other functions do nothing. */
#ifndef CUPTI_COLLECTOR_H
#define CUPTI_COLLECTOR_H

#include <stdbool.h>
#include <stdint.h>

/* CUPTI's own types are used where its headers are at hand. The layout is the same without them. */
#if defined(__has_include)
#if __has_include(<cupti.h>)
#include <cupti.h>
#define CUPTI_COLLECTOR_HAS_CUPTI_H
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { KIND_STATUS_ENABLED, KIND_STATUS_SKIPPED, KIND_STATUS_FAILED, KIND_STATUS_DISABLED } CuptiKindStatus;

typedef struct {
#ifdef CUPTI_COLLECTOR_HAS_CUPTI_H
    CUpti_ActivityKind kind;
    CuptiKindStatus status;
    CUptiResult result;
#else
    uint32_t kind;
    CuptiKindStatus status;
    uint32_t result;
#endif
    uint64_t records; /* KERNEL counts concurrent kernels too. */
} CuptiKindInfo;

/* The counts include those of the phases inside it. Times are of CLOCK_MONOTONIC; an open phase ends at 0. */
typedef struct {
    const char *name; /* A copy, which stays valid. */
    uint64_t ts_start_ns, ts_end_ns;
    uint64_t kernel_count, memcpy_bytes, memset_count, runtime_count, driver_count, memory2_count;
    uint64_t nvlink_records, sync_count, overhead_ns;
} CuptiPhase;

/* The caller allocates it and must not move it. It is brought up to date by each call that may change it. */
typedef struct {
    bool initialized;
    bool hw_coherent_uma; /* A device is a GB10. */
    CuptiKindInfo kinds[32];
    int kind_count;
    CuptiPhase phases[16]; /* The first 16. The tables and the JSON have all. */
    int phase_count;
    CuptiPhase *current_phase; /* The open phase that began last, if it is among them; else NULL. */
} CuptiCollector;

/* Enables 13 kinds; one that fails does not stop the others. Returns 0, or -1 with a line on stderr. */
int cupti_collector_init(CuptiCollector *col);

/* Phases nest. Work counts towards the phases that launched it, whenever it runs. */
void cupti_collector_phase_begin(CuptiCollector *col, const char *name);

/* Ends this thread's innermost phase, or if it has none the latest of any thread; then flushes. */
void cupti_collector_phase_end(CuptiCollector *col);

/* Counts the work that has finished. It does not wait for the GPU. */
void cupti_collector_flush(CuptiCollector *col);

/* Prints the kinds and the phases to stdout. */
void cupti_collector_print(const CuptiCollector *col);

/* Writes the same as JSON. Returns 0 or -1. */
int cupti_collector_write_json(const CuptiCollector *col, const char *path);

/* Ends the open phases and disables the kinds. The struct can still be read. */
void cupti_collector_destroy(CuptiCollector *col);

#ifdef __cplusplus
}
#endif

#endif
