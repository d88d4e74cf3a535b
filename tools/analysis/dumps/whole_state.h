// Puts together the training state of all the ranks of a step, as if one process had held it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tools/analysis/dumps/dump_reader.h"

namespace tensortap::analysis {

// Describes a tensor that two ranks should both hold the same, and don't.
struct UnequalReplicas {
  std::string path;  // The tensor, such as "gradient".
  std::int64_t rank;
  std::int64_t other_rank;
};

struct WholeState {
  // The dump has the level `state`. It has the environment, the optimizer's settings, the norm
  // before clipping, and each parameter with its shards added up.
  std::unique_ptr<Dump> dump;
  // The key is a parameter's entry, which describes the first replica.
  std::map<Id, UnequalReplicas> unequal = {};
  // The key of these two is a weight's slot. The second counts a difference of even one bit.
  std::map<Id, std::uint64_t> checksums = {};
  std::map<Id, UnequalReplicas> unequal_weights = {};
  bool is_parallel = false;
  bool lacks_ranks = false;
};

// Each stage of a pipeline numbers its layers from 0, so later stages' layers are renumbered.
absl::StatusOr<WholeState> ReadWholeState(const std::vector<Source>& ranks,
                                          const OnBytes& on_bytes);

}  // namespace tensortap::analysis
