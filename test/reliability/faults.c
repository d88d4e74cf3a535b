/* Preloaded, it makes a program's calls to the filesystem go wrong.
 *
 *   FAULT_CALLS   Which calls count: any of open, write, rename, mkdir, link, unlink and sync, and
 *                 memory for writes to a file with no name.
 *   FAULT_THREAD  If set, only those of threads with this name.
 *   FAULT_AT      The number of the call that goes wrong, from 1.
 *   FAULT_WHILE   Or else a path: each call goes wrong while it exists.
 *   FAULT_ACTION  An errno's number; kill, which first does half of a write to disk; or hang.
 *   FAULT_MARK    A folder that is made when a fault strikes. */
#define _GNU_SOURCE /* NOLINT */
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name) */
#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static atomic_long calls_seen;

static const char* Setting(const char* name) {
  const char* value = getenv(name);
  return value == NULL ? "" : value;
}

static bool IsLasting(void) { return access(Setting("FAULT_WHILE"), F_OK) == 0; }
static bool ActionIs(const char* action) { return strcmp(Setting("FAULT_ACTION"), action) == 0; }

static bool Strikes(const char* call) {
  char thread[16] = "";
  prctl(PR_GET_NAME, thread);
  if (strstr(Setting("FAULT_CALLS"), call) == NULL ||
      strstr(thread, Setting("FAULT_THREAD")) == NULL) {
    return false;
  }
  if (++calls_seen != strtol(Setting("FAULT_AT"), NULL, 10) && !IsLasting()) return false;
  mkdir(Setting("FAULT_MARK"), 0700);
  return true;
}

/* Returns whether the call is to fail. */
static bool Act(void) {
  if (ActionIs("kill")) raise(SIGKILL);
  if (ActionIs("hang")) {
    while (IsLasting()) usleep(1000);
    return false;
  }
  errno = (int)strtol(Setting("FAULT_ACTION"), NULL, 10);
  return true;
}

static bool Fails(const char* call) { return Strikes(call) && Act(); }

int openat(int folder, const char* name, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return Fails("open") ? -1 : REAL(openat)(folder, name, flags, mode);
}

ssize_t pwritev(int file, const struct iovec* parts, int count, off_t offset) {
  struct stat info;
  const bool is_on_disk = fstat(file, &info) == 0 && info.st_nlink != 0;
  if (Strikes(is_on_disk ? "write" : "memory")) {
    const struct iovec half = {parts[0].iov_base, parts[0].iov_len / 2};
    if (is_on_disk && ActionIs("kill")) REAL(pwritev)(file, &half, 1, offset);
    if (Act()) return -1;
  }
  return REAL(pwritev)(file, parts, count, offset);
}

int renameat(int from, const char* name, int to, const char* new_name) {
  return Fails("rename") ? -1 : REAL(renameat)(from, name, to, new_name);
}

int renameat2(int from, const char* name, int to, const char* new_name, unsigned flags) {
  return Fails("rename") ? -1 : REAL(renameat2)(from, name, to, new_name, flags);
}

int mkdirat(int folder, const char* name, mode_t mode) {
  return Fails("mkdir") ? -1 : REAL(mkdirat)(folder, name, mode);
}

int linkat(int from, const char* name, int to, const char* new_name, int flags) {
  return Fails("link") ? -1 : REAL(linkat)(from, name, to, new_name, flags);
}

int unlinkat(int folder, const char* name, int flags) {
  return Fails("unlink") ? -1 : REAL(unlinkat)(folder, name, flags);
}

int fsync(int file) { return Fails("sync") ? -1 : REAL(fsync)(file); }

int syncfs(int file) { return Fails("sync") ? -1 : REAL(syncfs)(file); }
/* NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name) */
