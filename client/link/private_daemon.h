// A tensortapd that a link is starting, in a session of its own.
//
// Other jobs may come to use it, so it must not stay a descendant of this trainer, where a launcher
// that kills a process tree would find it. Its parent is a go-between, which reports an early exit
// and is ended when this object is destroyed. The daemon lives on.
//
// Threading: for the main thread. It forks, and the child uses nothing but glibc, whose locks are
// safe across that.
#ifndef TENSORTAP_CLIENT_LINK_PRIVATE_DAEMON_H_
#define TENSORTAP_CLIENT_LINK_PRIVATE_DAEMON_H_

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

  PrivateDaemon(pid_t go_between, std::string program, std::string log);
  PrivateDaemon(const PrivateDaemon&) = delete;
  PrivateDaemon& operator=(const PrivateDaemon&) = delete;
  ~PrivateDaemon();

  // Nothing while it runs. Ok if it gave way to another daemon or was killed, else why it failed.
  // Call it no more after it has given a result.
  std::optional<absl::Status> PollExit();

 private:
  std::optional<pid_t> go_between_;
  std::string program_;
  std::string log_;
};

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_LINK_PRIVATE_DAEMON_H_
