/* Says where code inside the trainer prints its warnings. */
#pragma once

#include <fcntl.h>
#include <unistd.h>

/* Returns 2, or -1 if the program has closed its standard error, since the next file that it opens
 * then gets that number. A standard stream is kept across exec, unlike a file that Python opens. */
/* NOLINTNEXTLINE(modernize-redundant-void-arg): this is C. */
static inline int StandardErrorFd(void) {
  return fcntl(STDERR_FILENO, F_GETFD) == 0 ? STDERR_FILENO : -1;
}
