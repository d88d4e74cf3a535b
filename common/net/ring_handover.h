// gRPC can't carry a descriptor, so a ring reaches the daemon over a socket of its own:
//
//  1. The link connects to SocketPaths::ring() and sends one byte, with the memfd attached, and
//     perhaps a second one for the replay log (daemon/takeover/replay_log.h).
//  2. The daemon answers with a random token, which the link quotes in its Attach.
//  3. The link keeps the connection. Closing it gives up a ring that no Attach has claimed.
//
// A private daemon stays while any such connection is open, and one that has decided to exit gives
// no token. So a link either has a daemon that will wait for it, or knows to start another.
#pragma once

#include <chrono>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

using RingToken = std::uint64_t;
using Deadline = std::chrono::steady_clock::time_point;

struct OfferedRing {
  UniqueFd ring;
  UniqueFd replay_log;  // This is invalid if the link sent no replay log.
};

// The link calls this to send its ring, and gets the token in return.
// Unavailable: the daemon hung up. DeadlineExceeded: it didn't answer.
absl::StatusOr<RingToken> OfferRing(int connection, int ring, Deadline deadline,
                                    int replay_log = -1);

// The daemon calls these once the connection is readable. Neither blocks.
absl::StatusOr<OfferedRing> ReceiveRing(int connection);
absl::Status SendRingToken(int connection, RingToken token);

}  // namespace tensortap
