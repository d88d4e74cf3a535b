// Makes the daemon's moves on the trainer's gate board, so that they are atomic even where the
// daemon can't share that memory. It remembers them for a daemon that takes over.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_CLIENT_LINK_GATE_ORDERS_H_
#define TENSORTAP_CLIENT_LINK_GATE_ORDERS_H_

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
  // `ring` must outlive it.
  GateOrders(RingHeader& ring, const v1::Config& first);

  v1::GateReceipt Obey(const v1::GateOrder& order);

  // For when the daemon has died. Withdraws any gate on which it had yet to decide.
  v1::Resumption HandOver();

 private:
  struct Slot {
    v1::GateOrder armed;
    bool is_committed = false;
  };

  bool Move(const v1::GateOrder& order);

  RingHeader& ring_;
  std::array<std::optional<Slot>, kGateSlots> slots_;
  std::uint32_t last_generation_ = kFirstGeneration;
};

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_LINK_GATE_ORDERS_H_
