/* A plugin for gpuwhy's node sampler: gpuwhy run --plugin FILE, or gpuwhy sample --plugin FILE.
 *
 * A plugin is a shared library that links to nothing of gpuwhy's. It runs in a process of its own, once on each
 * node. It defines gpuwhy_plugin_abi, gpuwhy_plugin_initialize and, if it likes, gpuwhy_plugin_finalize. */
#ifndef GPUWHY_PLUGIN_H
#define GPUWHY_PLUGIN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPUWHY_PLUGIN_ABI 1

/* What gpuwhy_plugin_initialize returns. Any other value is an error. */
#define GPUWHY_PLUGIN_OK 0
/* This node has nothing for the plugin to sample. That is no error, and nothing is said. */
#define GPUWHY_PLUGIN_ABSENT 1

/* A registered callback. It is never 0, and never used again. */
typedef uint64_t gpuwhy_task;

/* It stays valid for as long as the process lives. Its functions may be called at any time, from any thread and
 * from inside a callback. Strings are copied. */
typedef struct gpuwhy_sampler {
  /* Later versions add members at the end. */
  uint32_t size;
  uint32_t abi;
  /* "/sys", or what --sysfs names. */
  const char *sysfs;

  /* Calls back as soon as gpuwhy_plugin_initialize has returned, and then once in each period of the monotonic
   * clock. Periods that were missed are skipped. A plugin's callbacks never run at the same time as each other.
   * Returns 0 if the callback is NULL, the period is 0, or the sampler is stopping. */
  gpuwhy_task (*register_task)(void (*callback)(void *user), void *user, uint64_t period_ns);
  /* The callback does not start again. Outside a callback, this also waits for a running call to return. */
  void (*unregister_task)(gpuwhy_task task);

  /* A value that goes up and down. The device and the unit may be NULL. Use base units: "bytes", "seconds",
   * "watts", "joules", "hertz", "celsius", "ratio". Common multiples such as "mW", "MiB", "ms" and "%" are
   * converted. Report nothing for a value that is not supported. */
  void (*gauge)(const char *device, const char *metric, const char *unit, double value);
  /* A value that only grows, as the hardware counts it. It wraps after `bits` bits; 0 stands for 64. The
   * sampler takes wraps and resets out. */
  void (*counter)(const char *device, const char *metric, const char *unit, uint64_t value, uint32_t bits);
} gpuwhy_sampler;

#pragma GCC visibility push(default)

/* Define it as GPUWHY_PLUGIN_ABI. */
extern const uint32_t gpuwhy_plugin_abi;

/* What it stores in *user is passed to gpuwhy_plugin_finalize. */
int gpuwhy_plugin_initialize(const gpuwhy_sampler *sampler, void **user);

/* Optional. It runs when the sampler stops, on the thread that initialised the plugin, and has about a second.
 * No callback starts any more, and none is running unless it is stuck. */
void gpuwhy_plugin_finalize(void *user);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
