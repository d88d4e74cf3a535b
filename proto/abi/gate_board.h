// How a running producer is given another gate, so that all ranks of a job change at one step.
//
// The gate is armed for a future step on every rank. If each was still short of that step, it is
// committed on all; if not, it is withdrawn and tried again further ahead. A producer stores its
// step before it looks at the slots, and Arm does the reverse, so one of them sees the other.
#ifndef TENSORTAP_PROTO_ABI_GATE_BOARD_H_
#define TENSORTAP_PROTO_ABI_GATE_BOARD_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "proto/abi/gate.h"
#include "proto/abi/ring_layout.h"

namespace tensortap {

// The writer's side, for one caller at a time. Both return whether the producer was in time. One
// that wasn't takes up a committed gate at its next step.
bool ArmGate(RingHeader& ring, std::size_t slot, const GateSpan& span, const Gate& gate);
bool CommitGate(RingHeader& ring, std::size_t slot, std::uint32_t generation);
void WithdrawGate(RingHeader& ring, std::size_t slot);

void PublishFirstGate(RingHeader& ring, const Gate& gate);

// The producer's side. Threading: one caller at a time.
class GateFollower {
 public:
  // The first gate is published. `patience` bounds the wait for each armed gate's decision.
  GateFollower(RingHeader& ring, std::chrono::milliseconds patience);

  // Publishes the step, and returns whether it has another gate than the last.
  bool EnterStep(std::int64_t step);

  // A copy, so it changes only in EnterStep.
  [[nodiscard]] const Gate& gate() const { return *gate_; }
  [[nodiscard]] std::uint32_t generation() const { return generation_; }

 private:
  void AwaitDecision(GateSlot& slot, std::int64_t step) const;

  RingHeader& ring_;
  std::chrono::milliseconds patience_;
  std::unique_ptr<Gate> gate_;
  std::uint32_t generation_ = kFirstGeneration;
  // The latest endless gate that has been reached. It stays, even if the step number goes back.
  std::uint32_t standing_ = kFirstGeneration;
};

}  // namespace tensortap

#endif  // TENSORTAP_PROTO_ABI_GATE_BOARD_H_
