#include "client/device_tickets.h"

#include <algorithm>
#include <cstring>

namespace tensortap {

std::shared_ptr<DeviceSlot> DeviceTickets::NewSlot() {
  auto slot = std::make_shared<DeviceSlot>();
  slot->id = ++last_id_;
  return unresolved_[slot->id] = slot;
}

void DeviceTickets::SetRawChecksum(std::uint64_t id, std::uint32_t raw_checksum) {
  const auto found = unresolved_.find(id);
  if (found != unresolved_.end()) found->second->raw_checksum = raw_checksum;
}

void DeviceTickets::Resolve(std::uint64_t id, const Statistics* statistics,
                            std::uint32_t checksum) {
  const auto entry = unresolved_.extract(id);
  if (entry.empty()) return;
  DeviceSlot& slot = *entry.mapped();
  slot.resolved = true;
  slot.checksum = checksum;
  if (statistics != nullptr) slot.statistics = *statistics;
}

std::vector<std::byte> DeviceTickets::Issue(const ValueBuffer& values) {
  std::vector<std::byte> bytes(values.bytes().begin(), values.bytes().end());
  for (const ValueBuffer::TicketPlace& place : values.ticket_places()) {
    outstanding_.push_back(place.slot);
    const std::uint64_t ticket = settled_ticket_ + outstanding_.size();
    std::memcpy(&bytes[place.offset], &ticket, sizeof ticket);
  }
  return bytes;
}

void DeviceTickets::SendResolved(RingWriter& ring) {
  const auto awaited =
      std::ranges::find_if(outstanding_, [](const auto& slot) { return !slot->resolved; });
  Send(ring, awaited - outstanding_.begin());
}

void DeviceTickets::SendAll(RingWriter& ring) { Send(ring, outstanding_.size()); }

void DeviceTickets::Send(RingWriter& ring, std::size_t count) {
  if (count == 0) return;
  std::vector<DeviceResult> results;
  results.reserve(count);
  for (; count > 0; --count) {
    const DeviceSlot& slot = *outstanding_.front();
    ++settled_ticket_;
    if (slot.statistics) {
      results.push_back({.ticket = settled_ticket_,
                         .checksum = slot.checksum,
                         .raw_checksum = slot.raw_checksum,
                         .statistics = *slot.statistics});
    }
    outstanding_.pop_front();
  }
  const DeviceResultsRecord record{.through_ticket = settled_ticket_};
  ring.Write(RecordKind::kDeviceResults, BytesOf(record), std::as_bytes(std::span(results)));
}

}  // namespace tensortap
