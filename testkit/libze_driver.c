/* A stand-in Level Zero driver with one GPU of two tiles, which the real loader loads through ZE_ENABLE_ALT_DRIVERS.
 * It fills in structures at the offsets, and tables at the indices, that `zes_api.h` and `zes_ddi.h` give.
 * A file `port-failed` in the current folder makes its fabric port fail. */
#include <stdint.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS, UNSUPPORTED = 0x78000003, INVALID = 0x78000004 };
#define PUT(out, offset, type, value) (*(type *)((char *)(out) + (offset)) = (value))
#define EXPECT(out, type) if (*(uint32_t *)(out) != (type)) return INVALID

/* The loader may look at a handle's first words, so each points to zeros. */
static struct Part { void *words[4]; } drivers[1], devices[1], clocks[3], powers[2], engines[2], ports[1], memories[2], sensors[1];
typedef struct Part *Part;

static uint64_t microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000ull + now.tv_nsec / 1000;
}

static int list(Part all, uint32_t size, uint32_t *count, Part *out) {
    if (!out || !*count || *count > size) *count = size;
    for (uint32_t i = 0; out && i < *count; i++) out[i] = all + i;
    return SUCCESS;
}

#define LIST(parts) \
    static int list_##parts(Part parent, uint32_t *count, Part *out) { return list(parts, sizeof parts / sizeof *parts, count, out); }
LIST(devices) LIST(clocks) LIST(powers) LIST(engines) LIST(ports) LIST(memories) LIST(sensors)

static int initialize(uint32_t flags) { return SUCCESS; }
static int list_drivers(uint32_t *count, Part *out) { return list(drivers, 1, count, out); }
static int unsupported(void) { return UNSUPPORTED; }

/* A clock for each tile, and a memory clock whose value is unknown. */
static int clock_properties(Part part, void *out) {
    EXPECT(out, 0x9);
    int index = part - clocks;
    PUT(out, 16, uint32_t, index == 2), PUT(out, 20, uint8_t, index < 2), PUT(out, 24, uint32_t, index);
    return PUT(out, 40, double, 1600), SUCCESS;
}

static int clock_state(Part part, void *out) {
    EXPECT(out, 0x1b);
    const double actual[] = {1600, 900, -1};
    return PUT(out, 48, double, actual[part - clocks]), PUT(out, 56, uint32_t, part == clocks + 1 ? 1 << 3 : 0), SUCCESS;
}

/* The card draws 300 W, and its second tile 100 W. */
static int power_properties(Part part, void *out) {
    EXPECT(out, 0xd);
    return PUT(out, 16, uint8_t, part != powers), PUT(out, 20, uint32_t, 1), SUCCESS;
}

static int energy(Part part, uint64_t *out) {
    return out[1] = microseconds(), out[0] = out[1] * (part == powers ? 300 : 100), SUCCESS;
}

/* All engines together, and a single one. */
static int engine_properties(Part part, void *out) {
    EXPECT(out, 0x5);
    return PUT(out, 16, uint32_t, part == engines ? 0 : 4), SUCCESS;
}

static int activity(Part part, uint64_t *out) { return out[1] = microseconds() / 4 * 4, out[0] = out[1] / 4, SUCCESS; }

static int port_state(Part part, void *out) {
    EXPECT(out, 0x19);
    return PUT(out, 16, uint32_t, access("port-failed", F_OK) ? 1 : 3), SUCCESS;
}

static int throughput(Part part, uint64_t *out) { return out[0] = microseconds(), out[1] = 111, out[2] = 222, SUCCESS; }

static int memory_state(Part part, void *out) {
    EXPECT(out, 0x1e);
    return PUT(out, 24, uint64_t, 60ull << 30), PUT(out, 32, uint64_t, 64ull << 30), SUCCESS;
}

static int bandwidth(Part part, uint64_t *out) { return out[0] = 1000, out[1] = 500, SUCCESS; }

static int sensor_properties(Part part, void *out) {
    EXPECT(out, 0x14);
    return SUCCESS;
}

#define TABLE(name, ...) \
    int name(uint32_t version, void *table) { \
        void *functions[] = {__VA_ARGS__}; \
        return memcpy(table, functions, sizeof functions), SUCCESS; \
    }
TABLE(zesGetGlobalProcAddrTable, initialize)
TABLE(zesGetDriverProcAddrTable, [2] = list_drivers)
TABLE(zesGetDeviceProcAddrTable, [9] = list_engines, [11] = list_ports, [14] = list_clocks, [16] = list_memories,
      [18] = list_powers, [24] = list_sensors, [29] = list_devices)
TABLE(zesGetFrequencyProcAddrTable, clock_properties, [4] = clock_state)
TABLE(zesGetPowerProcAddrTable, power_properties, energy)
TABLE(zesGetEngineProcAddrTable, engine_properties, activity)
TABLE(zesGetFabricPortProcAddrTable, [4] = port_state, throughput)
TABLE(zesGetMemoryProcAddrTable, [1] = memory_state, bandwidth)
TABLE(zesGetTemperatureProcAddrTable, sensor_properties, [3] = unsupported)
