/* How the stand-in NCCL finds and calls its tools, as NCCL does: the profiler plugin and NVTX. */
#pragma once
#include "nccl.h"

#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct Operands {
    enum Operation operation;
    size_t count;
    int datatype, peer;
};

/* What a tool is told of a communicator. */
struct Subject {
    uint64_t id;
    int size, rank;
    void *context, *second_context;
};

static const char *const FUNCTIONS[] = {"Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce", "", "Send", "Recv"};
static const char *const DATATYPES[] = {"ncclInt8",   "Unknown",     "ncclInt32",   "ncclUint32",  "ncclInt64",
                                        "ncclUint64", "ncclFloat16", "ncclFloat32", "ncclFloat64", "ncclBfloat16"};

/* The variable may list a second plugin, of the same version, which is told only of communicators. */
static struct Plugin *plugin, *second_plugin;
static int version, mask, second_mask, communicators;

static int newest_version(void) { return atoi(getenv("STANDIN_NCCL_PLUGIN_VERSION") ?: "5"); }

static struct Plugin *load_plugin(const char *path) {
    void *library = path ? dlopen(path, RTLD_NOW) : NULL, *found = NULL;
    for (int next = newest_version(); library && !found && next; version = next--) {
        char symbol[32];
        snprintf(symbol, sizeof symbol, "ncclProfiler_v%d", next);
        found = dlsym(library, symbol);
    }
    return found;
}

static void start_plugin(struct Subject *it) {
    if (!communicators++) {
        char *paths = strdup(getenv("NCCL_PROFILER_PLUGIN") ?: "libnccl-profiler.so");
        plugin = load_plugin(strsep(&paths, ","));
        second_plugin = load_plugin(paths);
    }
    if (!plugin) return;
    int settings = 88;
    if (version <= 3) plugin->init(&it->context, &mask);
    if (version == 4) plugin->init(&it->context, &mask, "stand-in", it->id, 1, it->size, it->rank, NULL);
    if (version >= 5) plugin->init(&it->context, it->id, &mask, "stand-in", 1, it->size, it->rank, NULL, &settings);
    if (second_plugin) second_plugin->init(&it->second_context, it->id, &second_mask, "stand-in", 1, it->size, it->rank, NULL, &settings);
}

static void end_plugin(struct Subject *it) {
    communicators--;
    if (plugin) plugin->finalize(it->context);
    if (second_plugin) second_plugin->finalize(it->second_context);
}

static void *start_event(struct Subject *it, struct Event event) {
    enum { HEAD = offsetof(struct Event, coll_1), TIMESTAMPS = 16 };
    _Alignas(struct Event) char stamped[sizeof event + TIMESTAMPS] = {0};
    void *handle = NULL;
    event.rank = it->rank;
    if (version >= 8) memcpy(stamped, &event, HEAD), memcpy(stamped + HEAD + TIMESTAMPS, &event.coll_1, sizeof event - HEAD);
    plugin->start(it->context, &handle, version >= 8 ? (void *)stamped : &event);
    return handle;
}

static void stop_event(void *handle) {
    if (handle) plugin->stop(handle, &(struct Event){.rank = 77});
}

/* From version 5, as the job calls. */
static void tell_of_call(struct Subject *it, struct Operands op, Handle stream, bool is_captured) {
    const char *function = FUNCTIONS[op.operation], *datatype = DATATYPES[op.datatype];
    int is_p2p = op.operation >= SEND;
    if (!plugin || version < 5 || !mask) return;
    void *group = start_event(it, (struct Event){GROUP_API});
    if (is_p2p && mask & (P2P_API | P2P | PROXY_OP))
        stop_event(start_event(it, (struct Event){P2P_API, group, .p2p_api = {function, op.count, datatype, stream, is_captured}}));
    if (!is_p2p && mask & (COLL_API | COLL | PROXY_OP))
        stop_event(start_event(it, (struct Event){COLL_API, group, .coll_api = {function, op.count, datatype, op.peer, stream, is_captured}}));
    stop_event(group);
}

/* After the launch. */
static void tell_of_task(struct Subject *it, struct Operands op) {
    const char *function = FUNCTIONS[op.operation], *datatype = DATATYPES[op.datatype];
    int is_p2p = op.operation >= SEND;
    if (!plugin || !(mask & (GROUP | COLL | P2P | PROXY_OP))) return;
    struct Event event = {is_p2p ? P2P : COLL, start_event(it, (struct Event){GROUP})};
    if (version == 1 && is_p2p) event.p2p_1 = (typeof(event.p2p_1)){"", it->id, op.operation, 0, op.datatype, op.count, op.peer};
    else if (version == 1) event.coll_1 = (typeof(event.coll_1)){"", it->id, 0, op.operation, 0, 0, op.count, op.peer, op.datatype};
    else if (version <= 3 && is_p2p) event.p2p_2 = (typeof(event.p2p_2)){"", it->id, function, 0, datatype, op.count, op.peer};
    else if (version <= 3) event.coll_2 = (typeof(event.coll_2)){"", it->id, 0, function, 0, 0, op.count, op.peer, datatype};
    else if (is_p2p) event.p2p_4 = (typeof(event.p2p_4)){function, 0, datatype, op.count, op.peer};
    else event.coll_4 = (typeof(event.coll_4)){0, function, 0, 0, op.count, op.peer, datatype};
    /* NCCL 2.27 and later have no id to translate. */
    if (version <= 3 && newest_version() >= 4) event.coll_2.id = 0;
    if (mask & (event.kind | PROXY_OP) && (event.parent || version >= 4)) {
        void *task = start_event(it, event);
        if (mask & PROXY_OP) {
            void *proxy = start_event(it, (struct Event){PROXY_OP, task});
            plugin->record_state(proxy, 19, NULL);
            stop_event(proxy);
        }
        stop_event(task);
    }
    stop_event(event.parent);
}

enum { NVTX_PUSH = 4, NVTX_POP = 5, NVTX_REGISTER = 10, NVTX_CREATE = 12, NVTX_POP_PAYLOAD = 4, NVTX_SLOTS = 16 };
static void *(*nvtx[NVTX_SLOTS])(), *(*nvtx_payloads[NVTX_SLOTS])(), *domain;

static int nvtx_table(int module, void ***table, unsigned *last) {
    static void *places[NVTX_SLOTS];
    for (int i = 0; i < NVTX_SLOTS; i++) places[i] = &nvtx[i];
    return *table = places, *last = NVTX_SLOTS - 1, module == 5;
}

static const void *nvtx_exports(int id) {
    static const struct { size_t size; void *get_table; } callbacks = {16, nvtx_table};
    return &callbacks;
}

static void start_nvtx(void) {
    const char *path = getenv("NVTX_INJECTION64_PATH");
    void *tool = path && !domain && !getenv("NCCL_NVTX_DISABLE") ? dlopen(path, RTLD_LAZY) : NULL;
    if (!tool || !((int (*)(void *))dlsym(tool, "InitializeInjectionNvtx2"))(nvtx_exports)) return;
    struct { size_t id, count; void *slots; } segment = {0, NVTX_SLOTS, nvtx_payloads};
    struct { uint16_t version, size, module, compatibility; size_t count; void *segments; } module = {3, 40, 2, 0x103, 1, &segment};
    ((int (*)(void *))dlsym(tool, "InitializeInjectionNvtxExtension"))(&module);
    domain = nvtx[NVTX_CREATE]("NCCL");
}

/* `name` is kept, so that each is registered once. */
static void push_range(void **name, const char *text, uint64_t id, int peer) {
    if (!domain) return;
    struct { uint64_t id; size_t bytes; int peer; } payload = {id, 0, peer};
    struct { uint64_t schema; size_t size; void *payload; } data = {1, sizeof payload, &payload};
    struct { uint32_t head[4], payload_type, count; void *payload; int message_type; void *message; } attributes = {
        {48 << 16 | 3}, 0xdfbd0009, 1, &data, 3, *name = *name ?: nvtx[NVTX_REGISTER](domain, text)};
    nvtx[NVTX_PUSH](domain, &attributes);
}

static int pop_range(int has_payload) {
    if (domain) (has_payload ? nvtx_payloads[NVTX_POP_PAYLOAD] : nvtx[NVTX_POP])(domain, NULL, 1);
    return 0;
}
