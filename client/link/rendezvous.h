// Finds the daemon, or starts a private one, and hands it the ring.
#ifndef TENSORTAP_CLIENT_LINK_RENDEZVOUS_H_
#define TENSORTAP_CLIENT_LINK_RENDEZVOUS_H_

#include <optional>

#include "absl/status/statusor.h"
#include "common/libc/unique_fd.h"
#include "common/net/ring_handover.h"
#include "common/net/socket_paths.h"

namespace tensortap {

struct Rendezvous {
  UniqueFd lease;  // The ring's connection. A private daemon stays while it is open.
  UniqueFd rpc;
  std::optional<RingToken> token;  // None if only the daemon's RPC socket can be reached.
};

// The descriptors to hand over.
struct RingFiles {
  int ring;
  int replay_log;  // May be -1.
};

// NotFound or Unavailable: no daemon is there just now.
absl::StatusOr<Rendezvous> TryToMeet(const SocketPaths& paths, RingFiles files, Deadline deadline);

// Any number of links may do this at once: one starts the daemon and the others wait for it.
// For the main thread, since it may fork.
absl::StatusOr<Rendezvous> MeetDaemon(const SocketPaths& paths, RingFiles files, Deadline deadline);

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_LINK_RENDEZVOUS_H_
