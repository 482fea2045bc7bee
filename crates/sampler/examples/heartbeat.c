/* A sampler plugin that counts its own beats, and measures the time between them.
 *
 *   cc -shared -fPIC -I../include heartbeat.c -o libheartbeat.so
 *   gpuwhy sample -o out --duration 3s --plugin libheartbeat.so
 *   gpuwhy report out
 */
#define _POSIX_C_SOURCE 200809L
#include <gpuwhy_plugin.h>
#include <stdlib.h>
#include <time.h>

const uint32_t gpuwhy_plugin_abi = GPUWHY_PLUGIN_ABI;

struct heart {
  const gpuwhy_sampler *sampler;
  gpuwhy_task task;
  uint64_t beats;
  double last;
};

static void beat(void *user) {
  struct heart *heart = (struct heart *)user;
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  double now = (double)time.tv_sec + (double)time.tv_nsec / 1e9;
  if (heart->beats > 0) heart->sampler->gauge(NULL, "interval", "seconds", now - heart->last);
  heart->last = now;
  heart->sampler->counter(NULL, "beats", NULL, ++heart->beats, 64);
}

int gpuwhy_plugin_initialize(const gpuwhy_sampler *sampler, void **user) {
  struct heart *heart = (struct heart *)calloc(1, sizeof *heart);
  if (!heart) return -1;
  heart->sampler = sampler;
  heart->task = sampler->register_task(beat, heart, 250 * 1000 * 1000);
  *user = heart;
  return GPUWHY_PLUGIN_OK;
}

void gpuwhy_plugin_finalize(void *user) {
  struct heart *heart = (struct heart *)user;
  heart->sampler->unregister_task(heart->task);
  free(heart);
}
