// Implements the daemon's side of common/net/ring_handover.h, and keeps each ring until an Attach
// claims it.
//
// Threading: Claim may be called from any thread, and the rest from one.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "common/libc/unique_fd.h"
#include "common/net/ring_handover.h"

namespace tensortap {

class RingHandoverServer {
 public:
  void AddConnection(UniqueFd connection);

  // Returns the descriptors to poll, one for each link.
  [[nodiscard]] std::vector<int> Connections() const;

  // Receives the ring from a connection that is readable, or else closes the connection.
  void Serve(int connection);

  // Closes the connection, and its ring unless that has been claimed.
  void CloseConnection(int connection);

  // The ring is invalid if the token is unknown, has been used, or belongs to a link that has left.
  OfferedRing Claim(RingToken token);

 private:
  struct LinkConnection {
    UniqueFd connection;
    std::optional<RingToken> token;
  };

  std::map<int, LinkConnection> links_;

  std::mutex mutex_;
  std::map<RingToken, OfferedRing> unclaimed_;
};

}  // namespace tensortap
