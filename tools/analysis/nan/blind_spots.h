// Finds the work in which a NaN could hide from every record, even in a complete dump.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/dumps/number_ranges.h"

namespace tensortap::analysis {

class BlindSpots {
 public:
  // Each rank's steps must be added in ascending order.
  void Add(const Dump& dump);

  // Returns whole sentences, each with its remedy.
  [[nodiscard]] std::vector<std::string> Gaps() const;

  // Returns whether the only blind spot is the optimizer's update at the end of the last step.
  [[nodiscard]] bool IsOnlyTheLastUpdate() const {
    return !last_updates_.empty() && gaps_.empty() && opaque_work_.empty();
  }

 private:
  struct Update {
    std::int64_t step;
    std::string where;
  };

  void AddUnseenWork(const Dump& dump);

  std::vector<std::string> gaps_;
  // Maps a description of unrecorded work to the steps in which it ran.
  std::map<std::string, NumberRanges> opaque_work_;
  // Holds each rank's unrecorded update until a later step shows the resulting weights.
  std::map<std::int64_t, Update> last_updates_;
};

}  // namespace tensortap::analysis
