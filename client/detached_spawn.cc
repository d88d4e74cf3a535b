#include "client/detached_spawn.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstddef>
#include <iterator>
#include <memory>

namespace tensortap {
namespace {

// The intermediate process shares the caller's memory, since copying a trainer's memory would be
// slow and could fail. It also uses the thread-local data of the thread that made it, so that
// thread does nothing but wait.
struct Intermediate {
  char* const* arguments;
  char* const* environment;
  const posix_spawn_file_actions_t* actions;
  const posix_spawnattr_t* attributes;

  // These two are for an intermediate process that stays. The pointers above dangle once
  // `has_spawned` is posted.
  sem_t has_spawned;
  int error;

  alignas(std::max_align_t) std::byte stack[std::size_t{256} << 10];
};

int SpawnAndExit(void* argument) {
  const auto& self = *static_cast<Intermediate*>(argument);
  pid_t program = 0;
  return posix_spawn(&program, self.arguments[0], self.actions, self.attributes, self.arguments,
                     self.environment);
}

// Unlike waitpid, this leaves alone the thread's cancellation state, which the intermediate process
// shares.
bool Reap(pid_t child, int& status) {
  return TEMP_FAILURE_RETRY(syscall(SYS_wait4, child, &status, __WALL, nullptr)) > 0;
}

int SpawnAndStay(void* argument) {
  auto& self = *static_cast<Intermediate*>(argument);
  prctl(PR_SET_NAME, "tensortap-init");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // If the caller calls exec, this process must not keep the old program's memory in use.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  self.error = SpawnAndExit(argument);
  sem_post(&self.has_spawned);
  for (int status = 0; Reap(-1, status);) {
  }
  return 0;
}

// Runs the intermediate process and waits for it. Returns an errno, which is that process's exit
// status if it has run. `flags` must name no exit signal.
int RunAndWait(int (*body)(void*), int flags, Intermediate& intermediate) {
  const pid_t pid = clone(body, std::end(intermediate.stack), CLONE_VM | flags, &intermediate);
  int status = 0;
  if (pid < 0 || !Reap(pid, status)) return errno;
  return WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
}

int SpawnOrphan(Intermediate& intermediate) {
  // A subreaper would adopt the program, so the caller stops being one for this moment.
  int is_subreaper = 0;
  prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
  if (is_subreaper != 0) prctl(PR_SET_CHILD_SUBREAPER, 0);
  const int error = RunAndWait(SpawnAndExit, CLONE_VFORK, intermediate);
  if (is_subreaper != 0) prctl(PR_SET_CHILD_SUBREAPER, 1);
  return error;
}

void* HostIntermediate(void* argument) {
  const std::unique_ptr<std::shared_ptr<Intermediate>> owner(
      static_cast<std::shared_ptr<Intermediate>*>(argument));
  Intermediate& intermediate = **owner;
  // The process shares our descriptors and working folder, since copies of them would keep them in
  // use.
  if (const int error = RunAndWait(SpawnAndStay, CLONE_FILES | CLONE_FS, intermediate)) {
    intermediate.error = error;
    sem_post(&intermediate.has_spawned);
  }
  return nullptr;
}

int SpawnBelowInit(const std::shared_ptr<Intermediate>& intermediate) {
  sem_init(&intermediate->has_spawned, 0, 0);
  auto* const owner = new std::shared_ptr<Intermediate>(intermediate);
  pthread_t host{};
  if (const int error = pthread_create(&host, nullptr, HostIntermediate, owner)) {
    delete owner;
    return error;
  }
  pthread_detach(host);
  TEMP_FAILURE_RETRY(sem_wait(&intermediate->has_spawned));
  return intermediate->error;
}

}  // namespace

int SpawnDetached(char* const* arguments, char* const* environment,
                  const posix_spawn_file_actions_t& actions) {
  posix_spawnattr_t attributes;
  const auto intermediate = std::make_shared<Intermediate>();
  intermediate->arguments = arguments;
  intermediate->environment = environment;
  intermediate->actions = &actions;
  intermediate->attributes = &attributes;

  // The caller's signal handlers must not run in the intermediate process.
  sigset_t all;
  sigset_t callers;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &callers);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &callers);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int error = getpid() == 1 ? SpawnBelowInit(intermediate) : SpawnOrphan(*intermediate);
  posix_spawnattr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &callers, nullptr);
  return error;
}

}  // namespace tensortap
