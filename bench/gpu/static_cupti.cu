// A job for attach_checks.py that has CUPTI linked into it, and with --start starts it.
//
//     nvcc static_cupti.cu -I../../zoo/cases -lcupti_static -o static_cupti
#include <cupti.h>

#include "zoo.h"

static void ignore(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}

int main(int argc, char** argv) {
  CHECK(cudaFree(nullptr));
  CUpti_SubscriberHandle subscriber;
  if (zoo::has_flag(argc, argv, "--start") && cuptiSubscribe(&subscriber, ignore, nullptr)) return 1;
  zoo::announce();
  zoo::wait_for_release();
  return zoo::finish(cudaDeviceSynchronize() == cudaSuccess);
}
