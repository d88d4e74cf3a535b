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
  // Returns the checksum of a whole weight, if every part has one and they add up.
  [[nodiscard]] std::optional<std::uint64_t> Checksum() const;
  // Returns two ranks that gave the same part of a weight with other checksums, if any did.
  [[nodiscard]] const auto& ranks_with_other_bits() const { return ranks_with_other_bits_; }

 private:
  void AddChecksum(const Dump& dump, Id slot, const std::string& part);

  std::map<std::string, std::pair<std::int64_t, Value>> parts_;
  std::map<std::string, std::uint64_t> checksums_;  // The key is the part.
  std::optional<std::pair<std::int64_t, std::int64_t>> ranks_with_other_bits_;
  bool lacks_checksum_ = false;
  Form form_;
  Value sum_;
  Sketch sketch_ = {};
  double elements_ = 0;
  bool has_sketch_ = true;
  bool has_padding_ = false;
};

}  // namespace tensortap::analysis
