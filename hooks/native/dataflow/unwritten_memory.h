// Follows how memory from an API such as `empty` is filled.
//
// Not every write has a known extent. `index_copy_` fills rows that only its index names, and a
// kernel that we can't see may fill anything. After a sign of such a write the memory is "in
// doubt". It still counts as unwritten while calls only view, copy or overwrite it, and counts as
// written once a call computes with it.
#pragma once

#include <cstdint>
#include <vector>

#include "hooks/native/dataflow/extent.h"

namespace tensortap {

class UnwrittenMemory {
 public:
  explicit UnwrittenMemory(const Region& fresh);

  [[nodiscard]] bool Overlaps(const Extent& extent) const;
  // Returns whether no call that we saw has written any of the memory.
  [[nodiscard]] bool is_untouched() const { return filled_.empty() && !is_in_doubt_; }
  // Returns whether a write of unknown extent was seen, or shows in the tensor at `region`.
  [[nodiscard]] bool IsInDoubt(const Region& region) const;

  // Returns false if there is no unwritten memory left to follow.
  [[nodiscard]] bool Fill(const Extent& written);
  // Says that a call may be changing these bytes, so a change in them is no sign of another writer.
  void ExpectChange(const Extent& extent);
  void Doubt() { is_in_doubt_ = true; }

 private:
  // A sample holds what a few bytes on the host contained when they were allocated.
  struct Sample {
    std::int64_t address;
    std::uint64_t bits;
  };

  [[nodiscard]] std::uint64_t BitsAt(std::int64_t address) const;

  Extent fresh_;
  std::vector<Extent> filled_;
  std::vector<Sample> samples_;
  std::int64_t sample_bytes_;
  bool is_in_doubt_ = false;
};

}  // namespace tensortap
