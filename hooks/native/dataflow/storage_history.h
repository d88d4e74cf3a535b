// Remembers which calls wrote which parts of one storage in this step.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/dataflow/extent.h"
#include "hooks/native/dataflow/origin.h"
#include "hooks/native/dataflow/unwritten_memory.h"

namespace tensortap {

// A time is a number that rises with each change to any storage's history.
using FlowTime = std::uint64_t;

// Says what a write does to the unwritten memory in its region.
enum class Fill : std::uint8_t {
  kAll,
  kSome,  // The call wrote only some of the region's elements, and we don't know which.
  kNone,  // The call only allocated the region, copied unwritten memory to it, or has yet to write.
};

class StorageHistory {
 public:
  explicit StorageHistory(FlowTime now) : known_since_(now) {}

  // Adds the calls whose writes still show in the region, latest first.
  void Trace(const Region& region, Origin& origin) const;
  // Returns whether the latest write had exactly this region.
  [[nodiscard]] bool IsLatestResult(const Region& region) const {
    return !writes_.empty() && writes_.back().layout == region.layout;
  }
  [[nodiscard]] bool IsUnchangedSince(const Extent& extent, FlowTime time) const;
  [[nodiscard]] bool HasWriteAfter(FlowTime time) const {
    return !writes_.empty() && writes_.back().time > time;
  }

  void Write(const Region& region, const tt_producer& producer, Fill fill, FlowTime now);
  // Call this when something unknown has written to the storage.
  void Forget(FlowTime now);

  // This is null unless some of the storage is unwritten.
  [[nodiscard]] UnwrittenMemory* unwritten() const { return unwritten_.get(); }
  void MarkUnwritten(const Region& region, FlowTime now);
  [[nodiscard]] FlowTime unwritten_since() const { return unwritten_since_; }
  // Takes all the unwritten memory as written, by a call that is listed or by an unknown one.
  void MarkWritten(FlowTime now);

 private:
  struct Entry {
    Extent extent;
    std::uint64_t layout;
    tt_producer producer;
    FlowTime time;
  };

  std::vector<Entry> writes_;  // The latest comes last.
  FlowTime known_since_;       // Every write that we saw from this time on is listed or covered.
  std::unique_ptr<UnwrittenMemory> unwritten_;
  FlowTime unwritten_since_ = 0;
};

}  // namespace tensortap
