/* One rank of a job on the stand-in NCCL. Each argument is a step: [RANKS:]NAME[=VALUE,…]. RANKS, such as 0,2 or
 * !1, says which of the job's ranks take it. Its rank and the job's size are the launcher's, or STANDIN_RANK and
 * STANDIN_SIZE.
 *
 *   comm=N[,RANK…]   creates communicator N, of these ranks or of all, and uses it. Other ranks skip the step.
 *   config, scalable =N,SIZE[,RANK]   joins communicator N through ncclCommInitRankConfig or …Scalable
 *   use=N  stream=N  chooses the communicator and the stream for what follows
 *   all_reduce, all_gather, reduce_scatter, all_to_all, broadcast, reduce  [=COUNT[,TYPE[,ROOT]]]
 *                    by default 1024 of NCCL's type 7, float32
 *   send, recv =PEER[,COUNT[,TYPE]]   PEER is a rank in the communicator
 *   group  end       ncclGroupStart and ncclGroupEnd
 *   capture  graph  replay   begins a capture, ends it, and launches the graph
 *   sync  poll       waits for the stream
 *   kernel  window  destroy  say=TEXT  sleep=MS  system=COMMAND  exit=STATUS  kill
 *   burn, block [=FILE]   works, or sleeps, until FILE or ./release exists
 *   repeat=N[,STEPS] takes the next STEPS steps, by default one, N times
 *   loop=STEPS       takes the next STEPS steps until ./release exists */
#include "job.h"
#include "nccl.h"

#include <stdarg.h>

static int rank, size;
static Comm comms[16], comm;
static Handle stream = STREAM, graph;

static int variable(const char *name, ...) {
    va_list names;
    for (va_start(names, name); name && !getenv(name);) name = va_arg(names, const char *);
    va_end(names);
    CHECK(name);
    return atoi(getenv(name));
}

/* Gives how many there were. */
static int numbers(const char *text, long *values, int most) {
    int count = 0;
    for (char *end; count < most && *text >= '0' && *text <= '9'; text = end + (*end == ',')) values[count++] = strtol(text, &end, 10);
    return count;
}

static int position(long *values, int count) {
    while (count-- && values[count] != rank) {}
    return count;
}

static int exists(const char *file) { return access("release", F_OK) == 0 || access(file, F_OK) == 0; }

__attribute__((noinline)) static void burn(const char *file) {
    while (!exists(file))
        for (volatile int i = 0; i < 1000000; i++) {}
}

__attribute__((noinline)) static void block(const char *file) {
    while (!exists(file)) usleep(100000);
}

static void take(char **steps, int count) {
    static const char *const COLLECTIVES[] = {"broadcast", "reduce", "all_gather", "reduce_scatter", "all_reduce"};
    for (int at = 0; at < count; at++) {
        const char *step = steps[at];
        long v[65];
        if (strchr("!0123456789", *step)) {
            if ((position(v, numbers(step + (*step == '!'), v, 64)) < 0) != (*step == '!')) continue;
            step = strchr(step, ':') + 1;
        }
        size_t length = strcspn(step, "=");
        const char *value = step + length + (step[length] == '=');
        int given = numbers(value, v, 65), operation = 0;
#define IS(name) (strlen(name) == length && !strncmp(step, name, length))
#define OR(index, otherwise) (given > index ? v[index] : otherwise)
        while (operation <= ALL_REDUCE && !IS(COLLECTIVES[operation])) operation++;
        if (operation <= ALL_REDUCE) ncclEnqueue(operation, OR(0, 1024), OR(1, 7), OR(2, 0), comm, stream);
        else if (IS("all_to_all")) ncclAlltoAll(OR(0, 1024), OR(1, 7), comm, stream);
        else if (IS("send") || IS("recv")) ncclEnqueue(IS("send") ? SEND : RECV, OR(1, 1024), OR(2, 7), v[0], comm, stream);
        else if (IS("comm")) {
            int own = given > 1 ? position(v + 1, given - 1) : rank;
            if (own >= 0) ncclCommInitRank(&comms[v[0]], given > 1 ? given - 1 : size, (UniqueId){v[0]}, own), comm = comms[v[0]];
        } else if (IS("config")) ncclCommInitRankConfig(&comm, v[1], (UniqueId){v[0]}, OR(2, rank), NULL);
        else if (IS("scalable")) ncclCommInitRankScalable(&comm, v[1], OR(2, rank), 1, &(UniqueId){v[0]}, NULL);
        else if (IS("use")) comm = comms[v[0]];
        else if (IS("stream")) stream = (char *)STREAM + 0x100 * v[0];
        else if (IS("group")) ncclGroupStart();
        else if (IS("end")) ncclGroupEnd();
        else if (IS("capture")) cuStreamBeginCapture_v2(stream, 0);
        else if (IS("graph")) cuStreamEndCapture(stream, &graph), cuGraphInstantiateWithFlags(&graph, graph, 0);
        else if (IS("replay")) cuGraphLaunch(graph, stream);
        else if (IS("sync")) cuStreamSynchronize(stream);
        else if (IS("poll")) while (cuStreamQuery(stream)) usleep(10000);
        else if (IS("kernel")) launch(kernel("compute"), FINISHES, stream);
        else if (IS("window")) ncclCommWindowRegister(comm);
        else if (IS("destroy")) ncclCommDestroy(comm);
        else if (IS("say")) say(value);
        else if (IS("sleep")) usleep(1000 * v[0]);
        else if (IS("system")) CHECK(system(value) != -1);
        else if (IS("exit")) exit(v[0]);
        else if (IS("kill")) raise(SIGKILL);
        else if (IS("burn")) burn(value);
        else if (IS("block")) block(value);
        else if (IS("loop")) {
            while (!exists("release")) take(steps + at + 1, v[0]);
            at += v[0];
        } else {
            CHECK(IS("repeat"));
            for (long times = v[0]; times--;) take(steps + at + 1, OR(1, 1));
            at += OR(1, 1);
        }
    }
}

int main(int argc, char **argv) {
    rank = variable("STANDIN_RANK", "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", NULL);
    size = variable("STANDIN_SIZE", "WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS", NULL);
    CHECK(cuInit(0) == 0 && cuCtxSynchronize() == 0);
    take(argv + 1, argc - 1);
}
