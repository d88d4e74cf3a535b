#include "daemon/ring/device_queue.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "daemon/ring/byte_reader.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxHeldBytes = std::size_t{48} << 20;
constexpr std::size_t kMaxResults = 2 * kMaxOutstandingTickets;

std::size_t Footprint(const DeviceQueue::HeldRecord& record) {
  return sizeof record + record.bytes.size();
}

}  // namespace

void DeviceQueue::Hold(HeldRecord record) {
  held_bytes_ += Footprint(record);
  held_.push_back(std::move(record));
}

absl::Status DeviceQueue::Settle(std::string_view record) {
  ByteReader reader(record);
  const std::uint64_t through = reader.Read<DeviceResultsRecord>().through_ticket;
  if (reader.overran() || reader.rest().size() % sizeof(DeviceResult) != 0) {
    return absl::DataLossError("a record of device results is malformed");
  }
  std::uint64_t lowest_needed = std::numeric_limits<std::uint64_t>::max();
  for (const HeldRecord& held : held_) lowest_needed = std::min(lowest_needed, held.tickets.lowest);
  while (!results_.empty() && results_.front().ticket < lowest_needed) results_.pop_front();

  while (!reader.empty()) {
    const auto result = reader.Read<DeviceResult>();
    if (result.ticket <= settled_ticket_ || result.ticket > through) {
      return absl::DataLossError("device results are out of order");
    }
    settled_ticket_ = result.ticket;
    if (results_.size() == kMaxResults) results_.pop_front();
    results_.push_back(result);
  }
  settled_ticket_ = std::max(settled_ticket_, through);
  return absl::OkStatus();
}

std::optional<DeviceQueue::HeldRecord> DeviceQueue::Pop(bool force) {
  if (held_.empty() ||
      (!force && held_.front().tickets.highest > settled_ticket_ && held_bytes_ <= kMaxHeldBytes)) {
    return std::nullopt;
  }
  HeldRecord record = std::move(held_.front());
  held_.pop_front();
  held_bytes_ -= Footprint(record);
  return record;
}

const DeviceResult* DeviceQueue::Find(std::uint64_t ticket) const {
  const auto found = std::ranges::lower_bound(results_, ticket, {}, &DeviceResult::ticket);
  return found != results_.end() && found->ticket == ticket ? &*found : nullptr;
}

std::optional<std::uint64_t> DeviceQueue::oldest_ring_cursor() const {
  if (held_.empty()) return std::nullopt;
  return held_.front().ring_cursor;
}

}  // namespace tensortap
