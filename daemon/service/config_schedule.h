// Tracks which config is in which slot of one trainer's gate board (proto/abi/gate.h).
//
// Threading: one caller at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "proto/abi/gate.h"
#include "proto/config.pb.h"

namespace tensortap {

class ConfigSchedule {
 public:
  struct Entry {
    GateSpan span;
    v1::Config config;
  };

  explicit ConfigSchedule(v1::Config first);

  // Returns the committed config that applies to a step.
  [[nodiscard]] const v1::Config& At(std::int64_t step) const;
  // Returns the latest config that has no last step. A change is applied on top of this config.
  [[nodiscard]] const v1::Config& BaseConfig() const;
  [[nodiscard]] bool HasBaseConfig() const { return Find(kNoLastStep) != nullptr; }

  // Returns the slots that no step from `current_step` on needs. The oldest come first, since the
  // ring may still hold steps that used the newer ones.
  [[nodiscard]] std::vector<std::size_t> FreeSlots(std::int64_t current_step) const;
  // Returns the entries that some step from `current_step` on needs, oldest first.
  [[nodiscard]] std::vector<Entry> NeededEntries(std::int64_t current_step) const;
  // Returns the span of the config that applies to a step, if that span has a last step.
  [[nodiscard]] std::optional<GateSpan> DumpAt(std::int64_t step) const;
  // Empties a slot. Returns the generation that was in it, or 0.
  std::uint32_t Clear(std::size_t slot);
  void Commit(std::size_t slot, Entry entry);

 private:
  // Returns the newest entry whose span has `step`, or null if there is none.
  [[nodiscard]] const Entry* Find(std::int64_t step) const;
  [[nodiscard]] bool IsNeeded(const Entry& entry, std::int64_t current_step) const;

  std::array<std::optional<Entry>, kGateSlots> slots_;
};

}  // namespace tensortap
