// Finds the daemon, or starts a private one, and hands it the ring.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "common/libc/unique_fd.h"
#include "common/net/ring_handover.h"
#include "common/net/socket_paths.h"

namespace tensortap {

struct DaemonConnection {
  // This is the connection that carried the ring. A private daemon stays while it is open.
  UniqueFd lease;
  UniqueFd rpc;
  // There is no token if only the daemon's RPC socket can be reached.
  std::optional<RingToken> token;
};

// Holds the descriptors to hand over.
struct RingFiles {
  int ring;
  int replay_log;  // This may be -1.
};

// NotFound or Unavailable: no daemon is there just now.
absl::StatusOr<DaemonConnection> TryToConnect(const SocketPaths& paths, RingFiles files,
                                              Deadline deadline);

// Any number of links may do this at once. One of them starts the daemon, and the others wait for
// it. Call it from the main thread, since it may fork.
absl::StatusOr<DaemonConnection> ConnectOrStartDaemon(const SocketPaths& paths, RingFiles files,
                                                      Deadline deadline);

}  // namespace tensortap
