// Compares two runs step by step, up to the step where they diverge. It holds only one rank of each
// run in memory at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/dump/reader/json_members.h"
#include "tools/analysis/compare/judge.h"
#include "tools/analysis/compare/run_pairing.h"

namespace tensortap::analysis {

struct ComparisonOptions {
  Strictness strictness;
  Mapping mapping;
  std::optional<Run> baseline;
  OnBytes on_bytes;
  // If set, this is called with each pair of dumps after the pair is judged.
  std::function<void(const Alignment&, const Judgement&)> on_pair;
  // If true, the steps after the first divergence are compared too.
  bool continues_after_divergence = false;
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
};

struct Comparison {
  // Returns nullopt, meaning no verdict, if no divergence was found but something could not be
  // compared.
  [[nodiscard]] std::optional<bool> diverged() const {
    return first || gaps.empty() ? std::optional(first.has_value()) : std::nullopt;
  }

  std::string good_path;
  std::string bad_path;
  std::optional<Finding> first;
  std::vector<PairSummary> pairs;
  std::vector<std::string> gaps;
  std::vector<std::string> notes;

  // The HTML report judges one pair again from these. It is the pair with the finding, or else one
  // from the last step.
  DumpPair focus;
  Drift focus_drift;
};

// InvalidArgument: a dump is unreadable, or the runs have nothing in common.
absl::StatusOr<Comparison> CompareRuns(const Run& good, const Run& bad,
                                       const ComparisonOptions& options);

using PairVisitor = std::function<void(const Alignment&, Judgement&)>;

absl::Status JudgePair(const DumpPair& pair, const ComparisonOptions& options, Drift& drift,
                       const PairVisitor& visit);

}  // namespace tensortap::analysis
