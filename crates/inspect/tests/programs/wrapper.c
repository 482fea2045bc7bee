// Stands in for the black box: prints its registers, then spins as a driver call does.
#include <stdio.h>

void wrapper(void) {
  unsigned long pc, sp, fp;
#ifdef __aarch64__
  __asm__ volatile("adr %0, .; mov %1, sp; mov %2, x29" : "=r"(pc), "=r"(sp), "=r"(fp));
#else
  __asm__ volatile("lea 0(%%rip), %0; mov %%rsp, %1; mov %%rbp, %2" : "=a"(pc), "=c"(sp), "=d"(fp));
#endif
  dprintf(1, "%lu %lu %lu\n", pc, sp, fp);
  for (;;) {}
}
