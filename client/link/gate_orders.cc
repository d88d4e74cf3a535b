#include "client/link/gate_orders.h"

#include <algorithm>
#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "common/config/gate_compiler.h"
#include "proto/abi/gate_board.h"
#include "proto/abi/last_start.h"

namespace tensortap {

GateOrders::GateOrders(RingHeader& ring, const v1::Config& first) : ring_(ring) {
  Slot& slot = slots_[0].emplace(Slot{.armed = {}, .is_committed = true});
  slot.armed.set_generation(kFirstGeneration);
  slot.armed.set_last_step(kNoLastStep);
  *slot.armed.mutable_config() = first;
  LastStartOf(ring_).SetDumpPath(0, kFirstGeneration, first.dump_path());
}

bool GateOrders::ChangeBoard(const v1::GateOrder& order) {
  if (order.slot() >= kGateSlots) return false;
  std::optional<Slot>& slot = slots_[order.slot()];
  last_generation_ = std::max(last_generation_, order.generation());
  if (order.action() == v1::GateOrder::ACTION_COMMIT) {
    if (slot) slot->is_committed = true;
    return CommitGate(ring_, order.slot(), order.generation());
  }
  WithdrawGate(ring_, order.slot());
  slot.reset();
  if (order.action() != v1::GateOrder::ACTION_ARM) return true;
  slot = Slot{.armed = order};
  LastStartOf(ring_).SetDumpPath(order.slot(), order.generation(), order.config().dump_path());
  const absl::StatusOr<std::unique_ptr<Gate>> gate = CompileGate(order.config());
  const GateSpan span{.generation = order.generation(),
                      .first_step = order.first_step(),
                      .last_step = order.last_step()};
  return gate.ok() && ArmGate(ring_, order.slot(), span, **gate);
}

v1::GateReceipt GateOrders::Apply(const v1::GateOrder& order) {
  v1::GateReceipt receipt;
  receipt.set_serial(order.serial());
  receipt.set_in_time(ChangeBoard(order));
  receipt.set_current_step(ring_.current_step.load());
  return receipt;
}

v1::Resumption GateOrders::HandOver() {
  v1::Resumption resumption;
  resumption.set_last_generation(last_generation_);
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    std::optional<Slot>& slot = slots_[index];
    if (slot && slot->is_committed) {
      *resumption.add_gates() = slot->armed;
    } else if (slot) {
      WithdrawGate(ring_, index);
      slot.reset();
    }
  }
  return resumption;
}

}  // namespace tensortap
