/* Shows which calls of a simulated host reach a library that is preloaded, or that is loaded as
 * MindSpore's hook. */
#include <stddef.h>
#include <stdio.h>

/* NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): The hosts look these up. */
int aclInit(const char* config) {
  (void)config;
  return 42;
}

int aclrtSynchronizeDevice(void) { return 43; }

/* libstdc++'s map has its leftmost node in word 3, and a node has its value in word 5. */
void MS_DbgOnStepBegin(unsigned device, int step, void*** extras) {
  const char*** names = (const char***)extras[3][5];
  fprintf(stderr, "begin %u %d", device, step);
  for (const char** at = names[0]; at != names[1]; ++at) {
    fprintf(stderr, " %s", *at);
  }
}

void MS_DbgOnStepEnd(const size_t* extras) { fprintf(stderr, " end %zu\n", extras[5]); }
/* NOLINTEND(readability-identifier-naming,misc-use-internal-linkage) */
