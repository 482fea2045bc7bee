/* The stand-in NCCL's functions, and the profiler plugin's interface as it and the test plugin need it. */
#pragma once
#include "driver.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct Communicator *Comm;
enum Operation { BROADCAST, REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_REDUCE, SEND = 6, RECV };

/* `slot` is below 16. */
typedef struct { int slot, unused[31]; } UniqueId;
int ncclCommInitRank(Comm *comm, int size, UniqueId id, int rank);
int ncclCommInitRankConfig(Comm *comm, int size, UniqueId id, int rank, void *config);
int ncclCommInitRankScalable(Comm *comm, int size, int rank, int id_count, UniqueId *ids, void *config);
int ncclCommWindowRegister(Comm comm);
int ncclCommDestroy(Comm comm);
int ncclGroupStart(void);
int ncclGroupEnd(void);
/* Stands for ncclAllReduce, ncclSend and the others. `datatype` is as in NCCL's enum. */
int ncclEnqueue(enum Operation operation, size_t count, int datatype, int peer, Comm comm, Handle stream);
int ncclAlltoAll(size_t count, int datatype, Comm comm, Handle stream);

enum Kind { GROUP = 1, COLL = 2, P2P = 4, PROXY_OP = 8, GROUP_API = 256, COLL_API = 512, P2P_API = 1024 };

struct Plugin {
    const char *name;
    int (*init)();
    int (*start)(void *context, void **handle, void *event);
    int (*stop)(void *handle, void *event);
    int (*record_state)(void *handle, int state, void *arguments);
    int (*finalize)(void *context);
};

/* The leading members of each version's descriptor. Before version 5, only the low byte of `kind` counts.
 * Version 8 has two timestamps before the union. */
struct Event {
    uint64_t kind;
    void *parent;
    int rank;
    union {
        struct {
            const char *name;
            uint64_t id, sequence;
            uint8_t function;
            void *from, *to;
            size_t count;
            int root;
            uint8_t datatype;
        } coll_1;
        struct {
            const char *name;
            uint64_t id;
            uint8_t function;
            void *buffer;
            uint8_t datatype;
            size_t count;
            int peer;
        } p2p_1;
        struct {
            const char *name;
            uint64_t id, sequence;
            const char *function;
            void *from, *to;
            size_t count;
            int root;
            const char *datatype;
        } coll_2;
        struct {
            const char *name;
            uint64_t id;
            const char *function;
            void *buffer;
            const char *datatype;
            size_t count;
            int peer;
        } p2p_2;
        struct {
            uint64_t sequence;
            const char *function;
            void *from, *to;
            size_t count;
            int root;
            const char *datatype;
        } coll_4;
        struct {
            const char *function;
            void *buffer;
            const char *datatype;
            size_t count;
            int peer;
        } p2p_4;
        struct {
            const char *function;
            size_t count;
            const char *datatype;
            int root;
            Handle stream;
            bool is_captured;
        } coll_api;
        struct {
            const char *function;
            size_t count;
            const char *datatype;
            Handle stream;
            bool is_captured;
        } p2p_api;
    };
};
