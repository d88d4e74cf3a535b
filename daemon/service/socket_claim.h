// Holds the lock that lets one daemon at a time serve a socket, and that daemon's two listeners.
//
// Ownership: destruction removes the sockets' files and then releases the lock.
#pragma once

#include <chrono>
#include <memory>

#include "absl/status/statusor.h"
#include "common/libc/unique_fd.h"
#include "common/net/socket_paths.h"

namespace tensortap {

class SocketClaim {
 public:
  // Replaces the sockets of a daemon that died. Waits up to `timeout` for one that is exiting.
  // AlreadyExists: another daemon serves the socket.
  static absl::StatusOr<std::unique_ptr<SocketClaim>> Take(const SocketPaths& paths,
                                                           std::chrono::milliseconds timeout);

  SocketClaim(SocketPaths paths, UniqueFd lock);
  SocketClaim(const SocketClaim&) = delete;
  SocketClaim& operator=(const SocketClaim&) = delete;
  ~SocketClaim();

  [[nodiscard]] const SocketPaths& paths() const { return paths_; }
  [[nodiscard]] int rpc_listener() const { return rpc_listener_.get(); }
  [[nodiscard]] int ring_listener() const { return ring_listener_.get(); }

 private:
  SocketPaths paths_;
  UniqueFd lock_;  // The lock is declared before the listeners, so that it is released after them.
  UniqueFd rpc_listener_;
  UniqueFd ring_listener_;
};

}  // namespace tensortap
