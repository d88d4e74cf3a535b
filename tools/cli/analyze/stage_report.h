// Gathers the verdicts of `compare` on each stage of two runs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/dumps/stages.h"

namespace tensortap {

struct StageVerdict {
  [[nodiscard]] std::optional<bool> diverged() const {
    return comparison.ok() ? comparison->diverged() : std::nullopt;
  }

  analysis::Stage stage;
  absl::StatusOr<analysis::Comparison> comparison;
};

struct StageReport {
  // Returns nullopt, meaning no verdict, if no stage diverges but some stage has no verdict or no
  // partner.
  [[nodiscard]] std::optional<bool> diverged() const;
  // Returns the stage that deserves a full report, or null if none could be compared. That is the
  // one that diverges earliest, or else the first one without a verdict, or else the last one.
  [[nodiscard]] const StageVerdict* Focus() const;

  analysis::StagePairing pairing;
  std::vector<StageVerdict> stages;
};

std::string TextReport(const StageReport& report, bool lists_all_layers);
std::string JsonReport(const StageReport& report);

}  // namespace tensortap
