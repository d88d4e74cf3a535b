// Answers each line of its input. Either the host is linked in, or the argument names a library
// that has it, which is loaded as Python loads an extension.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/ascend/hosts/host.h"

#pragma weak HostCommand

typedef const char* (*Command)(const char*);

int main(int argc, char** argv) {
  Command command = HostCommand;
  if (argc > 1) {
    void* library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    command = library ? (Command)dlsym(library, "HostCommand") : NULL;
  }
  if (!command) {
    fprintf(stderr, "no host: %s\n", argc > 1 ? dlerror() : "name its library");
    return EXIT_FAILURE;
  }
  char* line = NULL;
  size_t capacity = 0;
  while (getline(&line, &capacity, stdin) > 0) {
    line[strcspn(line, "\n")] = '\0';
    puts(command(line));
    fflush(stdout);
  }
  free(line);
  return EXIT_SUCCESS;
}
