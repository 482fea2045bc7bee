// A job that prints each signal it gets, and answers each line of input with "running".
// With an argument, it has a child that is named like the driver's agent for debuggers.
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

static void report(int signal) {
  if (signal == SIGINT) write(1, "SIGINT\n", 7);
  else write(1, "SIGTERM\n", 8);
}

int main(int argc, char** argv) {
  if (argc > 1 && fork() == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "NvDebugAgent");
    for (;;) pause();
  }
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  signal(SIGINT, report);
  signal(SIGTERM, report);
  for (char byte; read(0, &byte, 1) == 1;) write(1, "running\n", 8);
}
