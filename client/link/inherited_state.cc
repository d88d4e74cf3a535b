#include "client/link/inherited_state.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "absl/strings/numbers.h"
#include "proto/abi/link_protocol.h"

namespace tensortap {

void CloseDescriptorsFrom(int first) {
  DIR* listing = opendir("/proc/self/fd");
  if (listing == nullptr) return;
  while (const dirent* entry = readdir(listing)) {
    int fd = -1;
    if (absl::SimpleAtoi(entry->d_name, &fd) && fd >= first && fd != dirfd(listing)) close(fd);
  }
  closedir(listing);
}

void DropTrainerDescriptors() {
  CloseDescriptorsFrom(kLinkLifelineFd + 1);
  const int null = open("/dev/null", O_RDWR);
  dup2(null, STDIN_FILENO);
  dup2(null, STDOUT_FILENO);
  // If standard error stayed closed, a socket would take its number and get our messages.
  if (fcntl(STDERR_FILENO, F_GETFD) < 0) dup2(null, STDERR_FILENO);
  if (null > STDERR_FILENO) close(null);
}

void IgnoreJobSignals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGPIPE, SIGTTOU}) {
    std::signal(number, SIG_IGN);
  }
  // If the trainer's choice to ignore SIGCHLD stayed, we couldn't learn how a daemon failed to
  // start.
  std::signal(SIGCHLD, SIG_DFL);
}

}  // namespace tensortap
