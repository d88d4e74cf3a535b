// Finds the Unix sockets and lock files through which a daemon and its clients meet.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tensortap {

inline constexpr char kSocketVariable[] = "TENSORTAP_SOCKET";

// The root is not $TMPDIR or $XDG_RUNTIME_DIR. Launchers set the first for each job and leave out
// the second, so a job and a login shell would look in different places.
inline constexpr std::string_view kDefaultSocketRoot = "/tmp";

class SocketPaths {
 public:
  // Uses `chosen` if it isn't empty, or else $TENSORTAP_SOCKET, or else this user's own folder
  // under `default_root`. It creates nothing.
  // FailedPrecondition: the default directory exists but is not this user's alone.
  static absl::StatusOr<SocketPaths> Locate(std::string_view chosen = "",
                                            std::string_view default_root = kDefaultSocketRoot);

  // Makes the directory, with mode 0700, if it is missing.
  absl::Status CreateDirectory() const;

  // A private daemon serves only one enclosure; see enclosure.h. If the daemon of another enclosure
  // has this socket, the daemon for `enclosure` uses the neighbouring socket that this returns.
  [[nodiscard]] SocketPaths Beside(std::string_view enclosure) const;
  // Returns Beside(enclosure) if a daemon is running there, so that a job's ranks stay with one
  // daemon. Otherwise it returns these paths.
  [[nodiscard]] SocketPaths Preferred(std::string_view enclosure) const;
  // Returns the RPC sockets of the running daemons, at this path and at each path that Beside
  // gives.
  [[nodiscard]] std::vector<std::string> FindRunning() const;

  // Each of these paths is absolute.
  [[nodiscard]] const std::string& rpc() const { return rpc_; }
  [[nodiscard]] std::string ring() const { return rpc_ + ".ring"; }
  // The daemon that serves these sockets holds this lock.
  [[nodiscard]] std::string daemon_lock() const { return rpc_ + ".lock"; }
  // A link holds this lock while it starts a private daemon.
  [[nodiscard]] std::string starter_lock() const { return rpc_ + ".start"; }
  // A private daemon writes its log here.
  [[nodiscard]] std::string log() const { return rpc_ + ".log"; }

 private:
  SocketPaths(std::string rpc, bool is_default);

  [[nodiscard]] std::string Directory() const;
  absl::Status CheckDirectory() const;

  std::string rpc_;
  bool is_default_;
};

}  // namespace tensortap
