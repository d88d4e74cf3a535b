// Starts a tensortapd for a link, in a session of its own.
//
// Other jobs may come to use the daemon, so it must not stay a descendant of this trainer, where a
// launcher that kills a process tree would find it. Its parent is an intermediate process, which
// reports an early exit and is ended when this object is destroyed. The daemon lives on.
//
// Threading: use it from the main thread. Start forks, and the child uses nothing but glibc, whose
// locks are safe across a fork.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/net/socket_paths.h"

namespace tensortap {

class PrivateDaemon {
 public:
  // Runs $TENSORTAP_DAEMON, or else the tensortapd beside this program.
  static absl::StatusOr<std::unique_ptr<PrivateDaemon>> Start(const SocketPaths& paths);

  PrivateDaemon(pid_t intermediate, std::string program, std::string log);
  PrivateDaemon(const PrivateDaemon&) = delete;
  PrivateDaemon& operator=(const PrivateDaemon&) = delete;
  ~PrivateDaemon();

  // Returns nothing while the daemon runs. Returns Ok if it gave way to another daemon or was
  // killed, and otherwise why it failed. Don't call this again after it has given a result.
  std::optional<absl::Status> PollExit();

 private:
  std::optional<pid_t> intermediate_;
  std::string program_;
  std::string log_;
};

}  // namespace tensortap
