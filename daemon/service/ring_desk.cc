#include "daemon/service/ring_desk.h"

#include <random>
#include <utility>

namespace tensortap {

void RingDesk::Admit(UniqueFd connection) {
  const int fd = connection.get();
  visitors_[fd].connection = std::move(connection);
}

std::vector<int> RingDesk::Connections() const {
  std::vector<int> connections;
  connections.reserve(visitors_.size());
  for (const auto& [fd, visitor] : visitors_) connections.push_back(fd);
  return connections;
}

void RingDesk::Serve(int connection) {
  Visitor& visitor = visitors_.at(connection);
  if (visitor.token || !TakeRing(visitor)) Dismiss(connection);
}

void RingDesk::Dismiss(int connection) {
  if (const std::optional<RingToken> token = visitors_.at(connection).token) Claim(*token);
  visitors_.erase(connection);
}

OfferedRing RingDesk::Claim(RingToken token) {
  const std::lock_guard lock(mutex_);
  auto entry = unclaimed_.extract(token);
  return entry.empty() ? OfferedRing() : std::move(entry.mapped());
}

bool RingDesk::TakeRing(Visitor& visitor) {
  absl::StatusOr<OfferedRing> ring = ReceiveRing(visitor.connection.get());
  if (!ring.ok()) return false;
  std::random_device entropy;
  const RingToken token = std::uniform_int_distribution<RingToken>(1)(entropy);
  visitor.token = token;
  {
    const std::lock_guard lock(mutex_);
    unclaimed_[token] = *std::move(ring);
  }
  return SendRingToken(visitor.connection.get(), token).ok();
}

}  // namespace tensortap
