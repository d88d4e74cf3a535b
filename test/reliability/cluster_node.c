/* Preloaded, it makes a program behave as if it ran on one node of a cluster that shares a folder.
 *
 *   NODE_NUMBER  Gives the node a boot id of its own, so that it can't look up other nodes' pids.
 *   NODE_SHARE   The folder that stands for the shared file system.
 *   NODE_LOCKS   local: a lock there excludes only this node's processes, as under Lustre's
 *                localflock. none: flock fails, as under noflock. See mount.lustre(8).
 *   NODE_LACKS   Any of rename, rewrite and delete, which Mountpoint for S3 lacks by default. See
 *                doc/SEMANTICS.md in awslabs/mountpoint-s3. */
#define _GNU_SOURCE /* NOLINT */
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name) */
#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static bool Lists(const char* variable, const char* word) {
  const char* value = getenv(variable);
  return value != NULL && strstr(value, word) != NULL;
}

static bool IsShared(int file) {
  char entry[32];
  char target[PATH_MAX] = "";
  const char* share = getenv("NODE_SHARE");
  snprintf(entry, sizeof entry, "/proc/self/fd/%d", file);
  return share != NULL && readlink(entry, target, sizeof target - 1) > 0 &&
         strncmp(target, share, strlen(share)) == 0;
}

static bool Lacks(const char* what, int folder) {
  return Lists("NODE_LACKS", what) && IsShared(folder);
}

static int Fail(int error) {
  errno = error;
  return -1;
}

FILE* fopen(const char* path, const char* mode) {
  const char* node = getenv("NODE_NUMBER");
  if (node == NULL || strcmp(path, "/proc/sys/kernel/random/boot_id") != 0) {
    return NEXT(fopen)(path, mode);
  }
  const int file = memfd_create("boot_id", MFD_CLOEXEC);
  dprintf(file, "node-%s\n", node);
  lseek(file, 0, SEEK_SET);
  return fdopen(file, mode);
}

/* Each node locks a byte of its own. Like flock's, these locks belong to the open file. */
int flock(int file, int operation) {
  const char* node = getenv("NODE_NUMBER");
  if (node == NULL || !IsShared(file)) return NEXT(flock)(file, operation);
  if (Lists("NODE_LOCKS", "none")) return Fail(ENOSYS);
  struct flock range = {.l_type = F_UNLCK, .l_start = strtol(node, NULL, 10), .l_len = 1};
  if ((operation & LOCK_SH) != 0) range.l_type = F_RDLCK;
  if ((operation & LOCK_EX) != 0) range.l_type = F_WRLCK;
  return fcntl(file, (operation & LOCK_NB) != 0 ? F_OFD_SETLK : F_OFD_SETLKW, &range);
}

int renameat(int from, const char* name, int to, const char* new_name) {
  return Lacks("rename", from) ? Fail(ENOSYS) : NEXT(renameat)(from, name, to, new_name);
}

int openat(int folder, const char* name, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  const bool rewrites = (flags & O_ACCMODE) != O_RDONLY && faccessat(folder, name, F_OK, 0) == 0;
  if (rewrites && Lacks("rewrite", folder)) return Fail(EPERM);
  return NEXT(openat)(folder, name, flags, mode);
}

int unlinkat(int folder, const char* name, int flags) {
  if ((flags & AT_REMOVEDIR) == 0 && Lacks("delete", folder)) return Fail(EPERM);
  return NEXT(unlinkat)(folder, name, flags);
}
/* NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name) */
