/* The stand-in CUPTI's callbacks and PC sampling, for one context.
 *
 * Every kernel has the same samples, which are those of the zoo's flag_spin.cu in a hang; one that hangs has them
 * again at each drain. As on a GPU, a sample is an address until it is drained, so it is given to the module that
 * is loaded by then. A launch between a start and a stop waits for every kernel.
 *
 * STANDIN_CUPTI_VERSION is the release, and STANDIN_ENABLE_ERROR and STANDIN_DRAIN_ERROR what those calls answer. */
#include <elf.h>

struct Parameters {
    size_t size, unused, context, a;
    void *b, *c;
};
struct PcData {
    size_t size, crc, offset, index;
    const char *name;
    size_t stall_count;
    uint32_t (*stalls)[2], correlation;
};
struct Data {
    size_t size, capacity, total, dropped, pcs, remaining, range;
    char *records;
    size_t non_user;
};
struct Attribute {
    uint32_t kind, status;
    size_t value[3];
};
typedef void (*Subscriber)(void *, int domain, int id, const void *data);

#define REASON(name) "smsp__pcsamp_warps_issue_stalled_" name
static const char *const REASONS[] = {"smsp__pcsamp_sample_count", REASON("barrier_not_issued"), REASON("barrier"),
                                      REASON("long_scoreboard"), REASON("wait")};
static const struct { uint32_t offset, reason, count; } SAMPLES[] = {{0xa0, 3, 24}, {0xc0, 4, 1}, {0x160, 2, 75}};
static const size_t CONTEXT = 0xc0;

static pthread_mutex_t sampling = PTHREAD_MUTEX_INITIALIZER;
static Subscriber subscriber;
static void (*compute_crc)(const void *, size_t, uint64_t *);
static uint64_t loaded_crc;
static int hears_launches, is_enabled, is_serialized, is_started, wants_not_issued;
static struct Data *configured;
static struct Kernel { const char *name; uint32_t correlation; } *pending, hung;
static size_t pending_count;

static int number(const char *variable, const char *otherwise) { return atoi(getenv(variable) ?: otherwise); }
static int release(void) { return number("STANDIN_CUPTI_VERSION", "130001"); }

static void on_resource(int id, const void *image) {
    static struct { size_t id, size; const void *cubin; } module;
    const Elf64_Ehdr *elf = image;
    if (elf) module.cubin = elf, module.size = elf->e_phoff + elf->e_phnum * elf->e_phentsize;
    if (elf && compute_crc) compute_crc(module.cubin, module.size, &loaded_crc);
    if (subscriber) subscriber(NULL, 3, id, (size_t[]){CONTEXT, 0, (size_t)&module});
}

static void on_unload(void) { on_resource(7, NULL); }

static void sample(const struct Work *work, uint32_t id) {
    struct { size_t site, function, parameters; int *result; const char *symbol; size_t context, uid, data, correlation; }
        call = {.result = &(int){0}, .symbol = work->name, .context = CONTEXT, .correlation = id};
    int callback = !hears_launches || !subscriber ? 0 : work->kind == KERNEL ? 307 : work->kind == GRAPH ? 514 : 0;
    if (callback) subscriber(NULL, 1, callback, &call);
    pthread_mutex_lock(&sampling);
    if (is_enabled && work->kind == KERNEL && (is_started || !is_serialized)) {
        while (is_started && standin_is_hanging()) usleep(1000);
        pending = realloc(pending, ++pending_count * sizeof *pending);
        pending[pending_count - 1] = (struct Kernel){strdup(work->name), is_serialized ? id : 0};
        if (work->is_held_up && !hung.name) hung = pending[pending_count - 1];
        if (is_started) usleep(1000);
    }
    pthread_mutex_unlock(&sampling);
    if (callback) call.site = 1, subscriber(NULL, 1, callback, &call);
}

static void deliver(struct Data *data, struct Kernel kernel) {
    for (int i = 0; i < 3; i++) {
        struct PcData *pc = (void *)(data->records + data->pcs++ * (release() < 22 ? 56 : 64));
        pc->crc = loaded_crc, pc->offset = SAMPLES[i].offset, pc->index = strlen(kernel.name), pc->name = kernel.name;
        pc->stalls[0][0] = SAMPLES[i].reason, pc->stalls[0][1] = pc->stalls[1][1] = SAMPLES[i].count, pc->stalls[1][0] = 1;
        pc->stall_count = 1 + (wants_not_issued && SAMPLES[i].reason == 2);
        if (release() >= 22) pc->correlation = kernel.correlation;
        data->total += SAMPLES[i].count;
    }
}

static int fill(struct Data *data) {
    static __thread int has_just_hung;
    pthread_mutex_lock(&sampling);
    data->pcs = data->total = 0;
    /* A drain goes on until it gets nothing. */
    if ((has_just_hung = !has_just_hung && hung.name && standin_is_hanging())) deliver(data, hung);
    while (pending_count && data->pcs + 3 <= data->capacity) deliver(data, pending[--pending_count]);
    data->remaining = 3 * pending_count;
    return pthread_mutex_unlock(&sampling);
}

int cuptiPCSamplingSetConfigurationAttribute(struct Parameters *call) {
    for (struct Attribute *it = call->b; it < (struct Attribute *)call->b + call->a; it++) {
        for (size_t i = 0; it->kind == 2 && i < it->value[0]; i++) wants_not_issued |= ((uint32_t *)it->value[1])[i] == 1;
        if (it->kind == 5) is_serialized = it->value[0] == 2;
        if (it->kind == 8) configured = (void *)it->value[0];
    }
    return 0;
}

int cuptiPCSamplingGetStallReasons(struct Parameters *call) {
    for (size_t i = 0; i < call->a; i++) ((uint32_t *)call->b)[i] = i, strcpy(((char **)call->c)[i], REASONS[i]);
    return 0;
}

int cuptiPCSamplingEnable(struct Parameters *call) { return (is_enabled = !getenv("STANDIN_ENABLE_ERROR")), number("STANDIN_ENABLE_ERROR", "0"); }
int cuptiPCSamplingDisable(struct Parameters *call) { return is_enabled = 0, fill(configured); }
int cuptiPCSamplingGetNumStallReasons(struct Parameters *call) { return *(size_t *)call->a = sizeof REASONS / sizeof *REASONS, 0; }
int cuptiPCSamplingGetData(struct Parameters *call) { return number("STANDIN_DRAIN_ERROR", "0") ?: fill((void *)call->a); }
int cuptiPCSamplingStart(struct Parameters *call) { return is_started = 1, 0; }
int cuptiPCSamplingStop(struct Parameters *call) { return is_started = 0; }
int cuptiGetDeviceId(size_t context, int *device) { return *device = 0; }
int cuptiRegisterComputeCrcCallback(void *callback) { return compute_crc = callback, 0; }
int cuptiEnableCallback(int is_on, void *handle, int domain, int id) { return hears_launches = domain == 1 ? is_on : hears_launches, 0; }
int cuptiUnsubscribe(void *handle) { return subscriber = NULL, 0; }
