#include "hooks/native/dataflow/storage_history.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <ranges>
#include <span>

namespace tensortap {
namespace {

// A flat buffer has a write for each parameter. The older half of them is dropped at this limit.
constexpr std::size_t kMaxWrites = 2048;

}  // namespace

void StorageHistory::Trace(const Region& region, Origin& origin) const {
  struct Overlap {
    const Extent* extent;
    std::int64_t bytes;
  };
  // NOLINTNEXTLINE(*-member-init): only the first `count` items are read.
  std::array<Overlap, Origin::kMaxProducers> later;
  std::size_t count = 0;
  std::int64_t unexplained = region.extent.bytes();
  for (const Entry& write : writes_ | std::views::reverse) {
    const std::optional<std::int64_t> shared = write.extent.SharedBytes(region.extent);
    if (!shared) return;
    if (*shared == 0) continue;
    // A write is listed only if the later ones can't have hidden all that it shares with the
    // region.
    std::int64_t visible = *shared;
    for (const Overlap& each : std::span(later).first(count)) {
      visible -= std::min(each.bytes, each.extent->SharedBytes(write.extent).value_or(each.bytes));
    }
    if (visible > 0) {
      origin.Add(write.producer);
      origin.is_exact = count == 0 && write.layout == region.layout;
      unexplained -= visible;
    }
    later[count++] = {.extent = &write.extent, .bytes = *shared};
    if (unexplained <= 0 || count == later.size()) return;
  }
}

bool StorageHistory::IsUnchangedSince(const Extent& extent, FlowTime time) const {
  for (const Entry& write : writes_ | std::views::reverse) {
    if (write.time <= time) break;
    if (write.extent.MayOverlap(extent)) return false;
  }
  return known_since_ <= time;
}

void StorageHistory::Write(const Region& region, const tt_producer& producer, Fill fill,
                           FlowTime now) {
  std::erase_if(writes_, [&](const Entry& write) { return region.extent.Covers(write.extent); });
  if (writes_.size() == kMaxWrites) {
    known_since_ = writes_[kMaxWrites / 2].time;
    writes_.erase(writes_.begin(), writes_.begin() + (kMaxWrites / 2));
  }
  writes_.push_back(
      {.extent = region.extent, .layout = region.layout, .producer = producer, .time = now});

  if (unwritten_ == nullptr) return;
  if (fill == Fill::kSome) unwritten_->Doubt();
  if (fill != Fill::kAll) {
    unwritten_->ExpectChange(region.extent);
  } else if (!unwritten_->Fill(region.extent)) {
    unwritten_ = nullptr;
  }
}

void StorageHistory::Forget(FlowTime now) {
  writes_.clear();
  known_since_ = now;
  unwritten_ = nullptr;
}

void StorageHistory::MarkUnwritten(const Region& region, FlowTime now) {
  unwritten_ = std::make_unique<UnwrittenMemory>(region);
  unwritten_since_ = now;
}

void StorageHistory::MarkWritten(FlowTime now) {
  // The call that allocated the memory didn't make its values, and nor did any view of it.
  std::erase_if(writes_, [&](const Entry& write) { return write.time <= unwritten_since_; });
  known_since_ = now;
  unwritten_ = nullptr;
}

}  // namespace tensortap
