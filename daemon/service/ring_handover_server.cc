#include "daemon/service/ring_handover_server.h"

#include <random>
#include <ranges>
#include <utility>

namespace tensortap {

void RingHandoverServer::AddConnection(UniqueFd connection) {
  const int fd = connection.get();
  links_[fd].connection = std::move(connection);
}

std::vector<int> RingHandoverServer::Connections() const {
  const auto connections = std::views::keys(links_);
  return {connections.begin(), connections.end()};
}

void RingHandoverServer::Serve(int connection) {
  LinkConnection& link = links_.at(connection);
  if (link.token) return CloseConnection(connection);
  absl::StatusOr<OfferedRing> ring = ReceiveRing(connection);
  if (!ring.ok()) return CloseConnection(connection);
  std::random_device entropy;
  const RingToken token = std::uniform_int_distribution<RingToken>(1)(entropy);
  link.token = token;
  {
    const std::lock_guard lock(mutex_);
    unclaimed_[token] = *std::move(ring);
  }
  if (!SendRingToken(connection, token).ok()) CloseConnection(connection);
}

void RingHandoverServer::CloseConnection(int connection) {
  if (const std::optional<RingToken> token = links_.at(connection).token) Claim(*token);
  links_.erase(connection);
}

OfferedRing RingHandoverServer::Claim(RingToken token) {
  const std::lock_guard lock(mutex_);
  auto entry = unclaimed_.extract(token);
  return entry.empty() ? OfferedRing() : std::move(entry.mapped());
}

}  // namespace tensortap
