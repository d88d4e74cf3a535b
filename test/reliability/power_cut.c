/* Preloaded, it lets support/forgetful_disk.py follow what a program has made durable.
 *
 * After each change to a folder, and in the place of each sync, it writes a line to the socket
 * POWER_SOCKET and waits for an answer. Without that variable, syncs just do nothing. The program
 * also gets a boot id of its own, as if the machine were restarted after it. */
#define _GNU_SOURCE /* NOLINT */
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name) */
#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

/* No folder changes while the rig looks. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* Releases the mutex, and returns `result`. */
static int Report(const char* call, int file, int result) {
  const int error = errno;
  const char* path = getenv("POWER_SOCKET");
  if (path != NULL && result == 0) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    const int rig = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(rig, (const struct sockaddr*)&address, sizeof address) == 0) {
      dprintf(rig, "%s /proc/%d/fd/%d\n", call, getpid(), file);
      char answer = 0;
      recv(rig, &answer, 1, 0);
    }
    close(rig);
  }
  pthread_mutex_unlock(&mutex);
  errno = error;
  return result;
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if (strcmp(path, "/proc/sys/kernel/random/boot_id") == 0) path = "/proc/sys/kernel/random/uuid";
  return REAL(open)(path, flags, mode);
}

int renameat(int from, const char* name, int to, const char* new_name) {
  pthread_mutex_lock(&mutex);
  return Report("change", to, REAL(renameat)(from, name, to, new_name));
}

int renameat2(int from, const char* name, int to, const char* new_name, unsigned flags) {
  pthread_mutex_lock(&mutex);
  return Report("change", to, REAL(renameat2)(from, name, to, new_name, flags));
}

int unlinkat(int folder, const char* name, int flags) {
  pthread_mutex_lock(&mutex);
  return Report("change", folder, REAL(unlinkat)(folder, name, flags));
}

int fsync(int file) {
  pthread_mutex_lock(&mutex);
  return Report("fsync", file, 0);
}

int sync_file_range(int file, off64_t offset, off64_t bytes, unsigned flags) {
  (void)file;
  (void)offset;
  (void)bytes;
  (void)flags;
  return 0; /* It promises nothing. */
}

int syncfs(int file) {
  pthread_mutex_lock(&mutex);
  return Report("syncfs", file, 0);
}
/* NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name) */
