// Adds up the statistics of the parts of a tensor that the ranks of a job hold.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

// Returns whether the values describe copies of one tensor.
bool AreReplicas(const Value& a, const Value& b);
// Returns whether the tensors have as little in common as two that were drawn at random.
bool AreUnrelated(const Value& a, const Value& b);

// Identifies the part of the whole that a rank holds. Replicas have the same key.
std::string PartKeyAt(const Dump& dump, Id slot);

class TensorSum {
 public:
  // If another rank gave this part with other values, returns that rank.
  std::optional<std::int64_t> Add(const Dump& dump, Id slot, const std::string& part);

  // The value has no statistics unless the parts cover the tensor exactly once.
  Value Finish(Dump& dump) const;

 private:
  std::map<std::string, std::pair<std::int64_t, Value>> parts_;
  Form form_;
  Value sum_;
  Sketch sketch_ = {};
  double elements_ = 0;
  bool has_sketch_ = true;
  bool has_padding_ = false;
};

}  // namespace tensortap::analysis
