#include "client/link/gate_orders.h"

#include <memory>

#include "absl/status/statusor.h"
#include "proto/config/gate_compiler.h"
#include "proto/gate_board.h"

namespace tensortap {
namespace {

bool Move(const v1::GateOrder& order, RingHeader& ring) {
  if (order.slot() >= kGateSlots) return false;
  if (order.action() == v1::GateOrder::ACTION_COMMIT) {
    return CommitGate(ring, order.slot(), order.generation());
  }
  WithdrawGate(ring, order.slot());
  if (order.action() != v1::GateOrder::ACTION_ARM) return true;
  const absl::StatusOr<std::unique_ptr<Gate>> gate = CompileGate(order.config());
  const GateSpan span{.generation = order.generation(),
                      .first_step = order.first_step(),
                      .last_step = order.last_step()};
  return gate.ok() && ArmGate(ring, order.slot(), span, **gate);
}

}  // namespace

v1::GateReceipt Obey(const v1::GateOrder& order, RingHeader& ring) {
  v1::GateReceipt receipt;
  receipt.set_serial(order.serial());
  receipt.set_in_time(Move(order, ring));
  receipt.set_current_step(ring.current_step.load());
  return receipt;
}

}  // namespace tensortap
