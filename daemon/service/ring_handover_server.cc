#include "daemon/service/ring_handover_server.h"

#include <random>
#include <utility>

namespace tensortap {

void RingHandoverServer::AddConnection(UniqueFd connection) {
  const int fd = connection.get();
  links_[fd].connection = std::move(connection);
}

std::vector<int> RingHandoverServer::Connections() const {
  std::vector<int> connections;
  connections.reserve(links_.size());
  for (const auto& [fd, link] : links_) connections.push_back(fd);
  return connections;
}

void RingHandoverServer::Serve(int connection) {
  LinkConnection& link = links_.at(connection);
  if (link.token || !TakeRing(link)) CloseConnection(connection);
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

bool RingHandoverServer::TakeRing(LinkConnection& link) {
  absl::StatusOr<OfferedRing> ring = ReceiveRing(link.connection.get());
  if (!ring.ok()) return false;
  std::random_device entropy;
  const RingToken token = std::uniform_int_distribution<RingToken>(1)(entropy);
  link.token = token;
  {
    const std::lock_guard lock(mutex_);
    unclaimed_[token] = *std::move(ring);
  }
  return SendRingToken(link.connection.get(), token).ok();
}

}  // namespace tensortap
