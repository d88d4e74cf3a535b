// Holds records back until the statistics that a device is still computing for them have arrived.
// All later records wait behind such a record, so that their order is kept.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "daemon/ring/record_check.h"
#include "proto/abi/records.h"

namespace tensortap {

class DeviceQueue {
 public:
  struct HeldRecord {
    RecordKind kind;
    std::string bytes;
    TicketRange tickets;
    std::uint64_t ring_cursor;
  };

  [[nodiscard]] bool MustHold(TicketRange tickets) const {
    return !held_.empty() || tickets.highest > settled_ticket_;
  }
  void Hold(HeldRecord record);

  // Takes in a kDeviceResults record. DataLoss: it is malformed.
  absl::Status Settle(std::string_view record);

  // Removes and returns the oldest record if its statistics have arrived, if too much is held, or
  // if `force` is set.
  std::optional<HeldRecord> Pop(bool force);

  // Returns null if the result is lost or yet to come. The pointer is valid until the next Settle.
  [[nodiscard]] const DeviceResult* Find(std::uint64_t ticket) const;

  [[nodiscard]] std::optional<std::uint64_t> oldest_ring_cursor() const;

 private:
  std::deque<HeldRecord> held_;
  std::size_t held_bytes_ = 0;
  std::deque<DeviceResult> results_;  // They are sorted by ticket.
  std::uint64_t settled_ticket_ = 0;
};

}  // namespace tensortap
