// Pairs statistics that are reduced on a device with the records that wait for them.
//
// Threading: one caller at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "client/ring/ring_writer.h"
#include "client/value_buffer.h"

namespace tensortap {

class DeviceTickets {
 public:
  // The slot will hold the result that Resolve is given for its id.
  std::shared_ptr<DeviceSlot> NewSlot();
  void SetRawChecksum(std::uint64_t id, std::uint32_t raw_checksum);
  void Resolve(std::uint64_t id, const Statistics* statistics, std::uint32_t checksum);

  // Returns the bytes of `values`, with a new ticket for each of its slots.
  std::vector<std::byte> Issue(const ValueBuffer& values);

  // SendResolved sends the results up to the first that is still awaited. SendAll sends all of
  // them, and reports the awaited ones as lost.
  void SendResolved(RingWriter& ring);
  void SendAll(RingWriter& ring);

 private:
  void Send(RingWriter& ring, std::size_t count);

  std::uint64_t last_id_ = 0;
  std::uint64_t settled_ticket_ = 0;
  std::unordered_map<std::uint64_t, std::shared_ptr<DeviceSlot>> unresolved_;
  // The first slot has the ticket settled_ticket_ + 1.
  std::deque<std::shared_ptr<DeviceSlot>> outstanding_;
};

}  // namespace tensortap
