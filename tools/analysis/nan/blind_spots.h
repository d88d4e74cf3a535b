// Where a NaN could be without any record showing it, even in a dump that is whole.
#ifndef TENSORTAP_TOOLS_ANALYSIS_NAN_BLIND_SPOTS_H_
#define TENSORTAP_TOOLS_ANALYSIS_NAN_BLIND_SPOTS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/formats/dump/reader/dump.h"
#include "tools/analysis/dumps/number_ranges.h"

namespace tensortap::analysis {

class BlindSpots {
 public:
  // Give it each rank's steps in rising order.
  void Add(const Dump& dump);

  // Whole sentences, each with its remedy.
  [[nodiscard]] std::vector<std::string> Gaps() const;

  // Whether the only blind spot is the optimizer's update at the end of the last step.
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
  std::map<std::string, NumberRanges> opaque_work_;  // The steps in which each ran.
  std::map<std::int64_t, Update> last_updates_;  // By rank, until a later step shows its result.
};

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_NAN_BLIND_SPOTS_H_
