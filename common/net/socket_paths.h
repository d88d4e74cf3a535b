// Where a daemon and its clients meet.
#ifndef TENSORTAP_COMMON_NET_SOCKET_PATHS_H_
#define TENSORTAP_COMMON_NET_SOCKET_PATHS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tensortap {

inline constexpr char kSocketVariable[] = "TENSORTAP_SOCKET";

// Not $TMPDIR or $XDG_RUNTIME_DIR: launchers set the one for each job and leave out the other, so a
// job and a login shell would disagree.
inline constexpr std::string_view kDefaultSocketRoot = "/tmp";

class SocketPaths {
 public:
  // `chosen` if it isn't empty, else $TENSORTAP_SOCKET, else this user's own under `default_root`.
  // Creates nothing.
  // FailedPrecondition: the default directory exists but is not this user's alone.
  static absl::StatusOr<SocketPaths> Locate(std::string_view chosen = "",
                                            std::string_view default_root = kDefaultSocketRoot);

  // Makes the directory, with mode 0700, if it is missing.
  absl::Status CreateDirectory() const;

  // A private daemon serves only one enclosure; see enclosure.h. While one of another enclosure has
  // this socket, the daemon for `enclosure` uses the socket beside it that this returns.
  [[nodiscard]] SocketPaths Beside(std::string_view enclosure) const;
  // Beside(enclosure) if a daemon is running there, so that a job's ranks stay together. Else this.
  [[nodiscard]] SocketPaths Preferred(std::string_view enclosure) const;
  // The RPC sockets of the daemons that are running at this socket's place and beside it.
  [[nodiscard]] std::vector<std::string> FindRunning() const;

  // All are absolute.
  [[nodiscard]] const std::string& rpc() const { return rpc_; }
  [[nodiscard]] std::string ring() const { return rpc_ + ".ring"; }
  // Held by the daemon that serves these sockets.
  [[nodiscard]] std::string daemon_lock() const { return rpc_ + ".lock"; }
  // Held by the link that is starting a private daemon.
  [[nodiscard]] std::string starter_lock() const { return rpc_ + ".start"; }
  // Of a private daemon.
  [[nodiscard]] std::string log() const { return rpc_ + ".log"; }

 private:
  SocketPaths(std::string rpc, bool is_default);

  [[nodiscard]] std::string Directory() const;
  absl::Status CheckDirectory() const;

  std::string rpc_;
  bool is_default_;
};

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_NET_SOCKET_PATHS_H_
