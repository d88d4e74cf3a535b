// Compares a checkpoint's weights with those of another checkpoint, or of a dump.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/analysis/align/mapping.h"
#include "tools/analysis/dumps/run.h"
#include "tools/analysis/weights/weight_finding.h"

namespace tensortap::analysis {

struct WeightOptions {
  Selection selection = {};
  Mapping mapping = {};
  std::vector<std::string> set_aside = {};
  bool ignores_dtypes = false;
  // This is called once with the number of bytes to read. It returns a function that counts them.
  std::function<std::function<void(std::uint64_t)>(std::uint64_t)> start_progress = {};
};

struct WeightComparison {
  // Returns nothing if there is no verdict.
  [[nodiscard]] std::optional<bool> diverged() const {
    if (!findings.empty()) return true;
    return gaps.empty() ? std::optional(false) : std::nullopt;
  }

  std::string good_path;
  std::string bad_path;
  std::vector<WeightFinding> findings = {};  // They are ranked.
  std::vector<WeightFinding> set_aside = {};
  std::vector<std::string> gaps = {};
  std::vector<std::string> notes = {};
  std::size_t compared = 0;
};

// At least one path must be a checkpoint. Weights travel from the good side to the bad one. So a
// good dump gives its weights after its last step, and a bad dump those before its first.
absl::StatusOr<WeightComparison> CompareWeights(const std::string& good, const std::string& bad,
                                                const WeightOptions& options);

}  // namespace tensortap::analysis
