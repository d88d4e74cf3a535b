#include "proto/abi/gate_board.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace tensortap {
namespace {

constexpr std::chrono::microseconds kDecisionPoll(500);

std::uint64_t Stamp(std::uint32_t generation, SlotState state) {
  return (std::uint64_t{generation} << 8) | static_cast<std::uint8_t>(state);
}

std::uint32_t GenerationOf(std::uint64_t stamp) { return static_cast<std::uint32_t>(stamp >> 8); }
SlotState StateOf(std::uint64_t stamp) { return static_cast<SlotState>(stamp & 0xff); }

}  // namespace

bool ArmGate(RingHeader& ring, std::size_t slot, const GateSpan& span, const Gate& gate) {
  WithdrawGate(ring, slot);
  std::atomic_thread_fence(std::memory_order_release);
  GateSlot& target = BoardOf(ring).slots[slot];
  target.first_step.store(span.first_step);
  target.last_step.store(span.last_step);
  target.gate = gate;
  target.stamp.store(Stamp(span.generation, SlotState::kArmed));
  return ring.current_step.load() < span.first_step;
}

bool CommitGate(RingHeader& ring, std::size_t slot, std::uint32_t generation) {
  return BoardOf(ring).slots[slot].stamp.exchange(Stamp(generation, SlotState::kCommitted)) ==
         Stamp(generation, SlotState::kArmed);
}

void WithdrawGate(RingHeader& ring, std::size_t slot) { BoardOf(ring).slots[slot].stamp.store(0); }

void PublishFirstGate(RingHeader& ring, const Gate& gate) {
  ArmGate(ring, 0, {}, gate);
  CommitGate(ring, 0, kFirstGeneration);
}

GateFollower::GateFollower(RingHeader& ring, std::chrono::milliseconds patience)
    : ring_(ring),
      patience_(patience),
      gate_(std::make_unique<Gate>(BoardOf(ring).slots[0].gate)) {}

bool GateFollower::EnterStep(std::int64_t step) {
  ring_.current_step.store(step);
  const GateSlot* chosen = nullptr;
  std::uint64_t chosen_stamp = 0;
  for (GateSlot& slot : BoardOf(ring_).slots) {
    AwaitDecision(slot, step);
    const std::uint64_t stamp = slot.stamp.load();
    const std::uint32_t generation = GenerationOf(stamp);
    const std::int64_t last_step = slot.last_step.load();
    const bool applies =
        generation == standing_ || (step >= slot.first_step.load() && step <= last_step);
    if (StateOf(stamp) != SlotState::kCommitted || !applies || slot.stamp.load() != stamp) continue;
    if (last_step == kNoLastStep) standing_ = std::max(standing_, generation);
    if (generation > GenerationOf(chosen_stamp)) {
      chosen = &slot;
      chosen_stamp = stamp;
    }
  }
  if (chosen == nullptr || GenerationOf(chosen_stamp) == generation_) return false;

  auto copy = std::make_unique<Gate>(chosen->gate);
  std::atomic_thread_fence(std::memory_order_acquire);
  if (chosen->stamp.load() != chosen_stamp) return false;
  gate_ = std::move(copy);
  generation_ = GenerationOf(chosen_stamp);
  return true;
}

void GateFollower::AwaitDecision(GateSlot& slot, std::int64_t step) const {
  std::uint64_t stamp = slot.stamp.load();
  if (StateOf(stamp) != SlotState::kArmed || step < slot.first_step.load()) return;
  const auto deadline = std::chrono::steady_clock::now() + patience_;
  while (slot.stamp.load() == stamp && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(kDecisionPoll);
  }
  slot.stamp.compare_exchange_strong(stamp, Stamp(GenerationOf(stamp), SlotState::kOverdue));
}

}  // namespace tensortap
