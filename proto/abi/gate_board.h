// Gives a running trainer another gate, in such a way that all ranks of a job change at one step.
//
// The gate is first armed for a future step on every rank. If no rank had reached that step, the
// gate is committed on all of them. Otherwise it is withdrawn and armed again for a later step. A
// trainer stores its step before it reads the slots, and ArmGate writes the slot before it reads
// the step, so at least one of the two sees the other's write.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "proto/abi/gate.h"
#include "proto/abi/ring_layout.h"

namespace tensortap {

// These are for the writer of the board, one caller at a time. ArmGate and CommitGate return
// whether they came before the trainer entered the gate's first step without that gate. If they
// came later, the trainer takes up the committed gate at its next step.
bool ArmGate(RingHeader& ring, std::size_t slot, const GateSpan& span, const Gate& gate);
bool CommitGate(RingHeader& ring, std::size_t slot, std::uint32_t generation);
void WithdrawGate(RingHeader& ring, std::size_t slot);

void PublishFirstGate(RingHeader& ring, const Gate& gate);

// Picks the gate that applies to each step, in the trainer. It takes one caller at a time.
class GateFollower {
 public:
  // The first gate must be published already. `patience` limits the wait for each armed gate to be
  // committed or withdrawn.
  GateFollower(RingHeader& ring, std::chrono::milliseconds patience);

  // Publishes the step's number, and returns whether its gate differs from the last step's.
  bool EnterStep(std::int64_t step);

  // The gate is a copy, so it changes only in EnterStep.
  [[nodiscard]] const Gate& gate() const { return *gate_; }
  [[nodiscard]] std::uint32_t generation() const { return generation_; }

 private:
  void AwaitDecision(GateSlot& slot, std::int64_t step) const;

  RingHeader& ring_;
  std::chrono::milliseconds patience_;
  std::unique_ptr<Gate> gate_;
  std::uint32_t generation_ = kFirstGeneration;
  // This is the generation of the latest gate with no last step that the trainer has reached. That
  // gate still applies if the step number goes back.
  std::uint32_t standing_ = kFirstGeneration;
};

}  // namespace tensortap
