#include "daemon/service/config_schedule.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace tensortap {

ConfigSchedule::ConfigSchedule(v1::Config first) {
  slots_[0] = {.span = {}, .config = std::move(first)};
}

const ConfigSchedule::Entry* ConfigSchedule::Find(std::int64_t step) const {
  const Entry* found = nullptr;
  for (const std::optional<Entry>& slot : slots_) {
    if (!slot || step < slot->span.first_step || step > slot->span.last_step) continue;
    if (found == nullptr || slot->span.generation > found->span.generation) found = &*slot;
  }
  return found;
}

const v1::Config& ConfigSchedule::At(std::int64_t step) const {
  const Entry* const found = Find(step);
  return found == nullptr ? BaseConfig() : found->config;
}

const v1::Config& ConfigSchedule::BaseConfig() const { return Find(kNoLastStep)->config; }

// The entry that applies can change only where a span begins or has just ended.
bool ConfigSchedule::IsNeeded(const Entry& entry, std::int64_t current_step) const {
  std::vector<std::int64_t> steps = {current_step, kNoLastStep};
  for (const std::optional<Entry>& slot : slots_) {
    if (!slot) continue;
    steps.push_back(slot->span.first_step);
    if (slot->span.last_step != kNoLastStep) steps.push_back(slot->span.last_step + 1);
  }
  return std::ranges::any_of(
      steps, [&](std::int64_t step) { return step >= current_step && Find(step) == &entry; });
}

std::vector<std::size_t> ConfigSchedule::FreeSlots(std::int64_t current_step) const {
  std::vector<std::size_t> free;
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    const std::optional<Entry>& slot = slots_[index];
    if (!slot || !IsNeeded(*slot, current_step)) free.push_back(index);
  }
  std::ranges::sort(free, {}, [this](std::size_t index) {
    const std::optional<Entry>& slot = slots_[index];
    return slot ? slot->span.generation : 0;
  });
  return free;
}

std::vector<ConfigSchedule::Entry> ConfigSchedule::NeededEntries(std::int64_t current_step) const {
  std::vector<Entry> needed;
  for (const std::optional<Entry>& slot : slots_) {
    if (slot && IsNeeded(*slot, current_step)) needed.push_back(*slot);
  }
  std::ranges::sort(needed, {}, [](const Entry& entry) { return entry.span.generation; });
  return needed;
}

std::optional<GateSpan> ConfigSchedule::DumpAt(std::int64_t step) const {
  const Entry* const found = Find(step);
  if (found == nullptr || found->span.last_step == kNoLastStep) return std::nullopt;
  return found->span;
}

std::uint32_t ConfigSchedule::Clear(std::size_t slot) {
  const std::optional<Entry> old = std::exchange(slots_[slot], std::nullopt);
  return old ? old->span.generation : 0;
}

void ConfigSchedule::Commit(std::size_t slot, Entry entry) { slots_[slot] = std::move(entry); }

}  // namespace tensortap
