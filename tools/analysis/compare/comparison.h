// Compares two runs step by step, up to the step where they diverge. It holds only one rank of each
// run in memory at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/dump/reader/json_members.h"
#include "tools/analysis/align/run_pairing.h"
#include "tools/analysis/explain/finding.h"
#include "tools/analysis/explain/settings.h"
#include "tools/analysis/judge/judge.h"
#include "tools/analysis/judge/results.h"

namespace tensortap::analysis {

class StageMemory;
struct TokenSummary;

// The finding is the pair's first, or null.
using PairVisitor = std::function<void(const Alignment&, const Judgement&, const Finding*)>;

struct ComparisonOptions {
  [[nodiscard]] bool SetsAside(const Finding& finding) const;

  Strictness strictness;
  Mapping mapping;
  std::optional<Run> baseline;
  // A finding doesn't count if its call, module or parameter has one of these texts in its name.
  std::vector<std::string> set_aside;
  OnBytes on_bytes;
  // If set, this is called with each pair of dumps after the pair is judged.
  PairVisitor on_pair;
  // If true, the steps after the first divergence are compared too.
  bool continues_after_divergence = false;
  // If set, the runs are the next stage of two jobs, and this knows their other stages.
  StageMemory* stages = nullptr;
};

// Counts the calls that only one run makes.
struct UnpairedCalls {
  std::uint64_t count = 0;
  std::vector<std::string> names;  // Only the first hundred are named.
};

struct PairSummary {
  std::int64_t step = 0;
  std::int64_t rank = 0;
  std::uint64_t compared = 0;
  std::uint64_t identical = 0;
  // These calls have equal statistics, but checksums of different kinds.
  std::uint64_t unconfirmed = 0;
  std::uint64_t differing = 0;  // These calls differ by more than rounding explains.
  double largest_rounding = 0;
  std::string first_unequal;
  UnpairedCalls only_good;
  UnpairedCalls only_bad;
  std::vector<std::string> rewrites;
  ResultErrors results;
};

// Says which dumps to judge together, and what to judge in them.
struct Task {
  enum class Part : std::uint8_t {
    kEverything,  // Each side is one rank.
    kModel,       // The calls of the model, with the shards of each side's ranks merged.
    kWholeState,  // The training state of all the ranks of each side.
  };

  DumpPair dumps;
  Part part = Part::kEverything;
};

struct Comparison {
  // Returns nullopt, meaning no verdict, if no divergence was found but something could not be
  // compared.
  [[nodiscard]] std::optional<bool> diverged() const {
    return !findings.empty() || gaps.empty() ? std::optional(!findings.empty()) : std::nullopt;
  }
  // Returns the largest errors of the steps that were compared.
  [[nodiscard]] ResultErrors Results() const;

  std::string good_path;
  std::string bad_path;
  // These are the independent findings of the first step that has any, with the likeliest cause of
  // the divergence first.
  std::vector<Finding> findings;
  std::vector<Finding> set_aside;
  std::vector<PairSummary> pairs;
  std::vector<SettingDifference> settings;
  std::vector<LayerError> layers;  // These are of the first step and rank that have any.
  std::vector<std::string> gaps;
  std::vector<std::string> notes;
  // This is set if the runs were compared by token. There are then no pairs, and there is no focus.
  std::shared_ptr<const TokenSummary> tokens;

  // The HTML report judges one pair again from these. It is the pair with the first finding, or
  // else one from the last step.
  Task focus;
  History focus_history;
};

// InvalidArgument: a dump is unreadable, or the runs have nothing in common.
absl::StatusOr<Comparison> CompareRuns(const Run& good, const Run& bad,
                                       const ComparisonOptions& options);

}  // namespace tensortap::analysis
