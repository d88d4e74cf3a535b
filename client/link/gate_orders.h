// Applies the daemon's orders to the trainer's gate board, so that the changes are atomic even
// where the daemon can't share that memory. This class remembers the orders for a daemon that takes
// over.
//
// Threading: one caller at a time.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "proto/abi/gate.h"
#include "proto/abi/ring_layout.h"
#include "proto/config.pb.h"
#include "proto/rpc/daemon.pb.h"

namespace tensortap {

class GateOrders {
 public:
  // `ring` must outlive this object.
  GateOrders(RingHeader& ring, const v1::Config& first);

  v1::GateReceipt Apply(const v1::GateOrder& order);

  // Call this when the daemon has died. It withdraws any gate on which that daemon had yet to
  // decide, and returns what the next daemon needs to know.
  v1::Resumption HandOver();

 private:
  struct Slot {
    v1::GateOrder armed;
    bool is_committed = false;
  };

  bool ChangeBoard(const v1::GateOrder& order);

  RingHeader& ring_;
  std::array<std::optional<Slot>, kGateSlots> slots_;
  std::uint32_t last_generation_ = kFirstGeneration;
};

}  // namespace tensortap
