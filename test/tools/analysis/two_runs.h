// A test fixture that writes synthetic dumps, and runs the analysis on them.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "test/daemon/support/scratch_folder.h"
#include "test/tools/analysis/synthetic_dump.h"
#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/dumps/dump_reader.h"
#include "tools/analysis/judge/distance.h"
#include "tools/analysis/nan/search.h"

namespace tensortap::analysis {

namespace fs = std::filesystem;
using synthetic::ReadFile;
using synthetic::Records;
using synthetic::Tensor;
using synthetic::WriteFile;
using synthetic::WriteStep;

inline Run FindRun(const fs::path& path, const Selection& selection = {}) {
  absl::StatusOr<Run> run = Run::Find(path, selection);
  REQUIRE(run.status().ToString() == "OK");
  return *std::move(run);
}

inline std::unique_ptr<Dump> Read(const fs::path& folder) {
  absl::StatusOr<std::unique_ptr<Dump>> dump = ReadDump(FindRun(folder).sources.front());
  REQUIRE(dump.status().ToString() == "OK");
  return *std::move(dump);
}

inline void Replace(const fs::path& file, std::string_view from, std::string_view to) {
  const std::string text = ReadFile(file);
  REQUIRE(absl::StrContains(text, from));
  WriteFile(file, absl::StrReplaceAll(text, {{from, to}}));
}

inline bool Mentions(const std::vector<std::string>& lines, std::string_view text) {
  return absl::StrContains(absl::StrJoin(lines, "\n"), text);
}

inline std::string VerdictOf(std::optional<bool> found, const char* if_found,
                             const char* if_clean) {
  if (!found) return "no verdict";
  return *found ? if_found : if_clean;
}

inline std::string VerdictOf(const Comparison& result) {
  return VerdictOf(result.diverged(), "differ", "agree");
}

inline std::string VerdictOf(const NanSearch& result) {
  return VerdictOf(result.found(), "found", "clean");
}

inline Finding FindingOf(const Comparison& result) {
  REQUIRE(VerdictOf(result) == "differ");
  return result.findings.front();
}

inline NanOrigin OriginOf(const NanSearch& result) {
  REQUIRE(VerdictOf(result) == "found");
  return result.first.value_or(NanOrigin());
}

// Gives a test two empty dump paths.
struct TwoRuns {
  [[nodiscard]] Comparison Compare(Strictness strictness = {}) const {
    ComparisonOptions options;
    options.strictness = strictness;
    return CompareWith(options);
  }

  [[nodiscard]] Comparison CompareWith(const ComparisonOptions& options) const {
    absl::StatusOr<Comparison> result = CompareRuns(FindRun(good), FindRun(bad), options);
    REQUIRE(result.status().ToString() == "OK");
    return *std::move(result);
  }

  [[nodiscard]] Comparison Compare(const Records& good_records, const Records& bad_records,
                                   Strictness strictness = {}) const {
    WriteStep(good, good_records);
    WriteStep(bad, bad_records);
    return Compare(strictness);
  }

  [[nodiscard]] NanSearch SearchBad() const {
    absl::StatusOr<NanSearch> result = SearchForNan(FindRun(bad), {});
    REQUIRE(result.status().ToString() == "OK");
    return *std::move(result);
  }

  [[nodiscard]] Distance Measure(const Tensor& first, const Tensor& second) const {
    const auto a = Read(WriteStep(good, {{"Torch.neg.0.forward", first, first}}));
    const auto b = Read(WriteStep(bad, {{"Torch.neg.0.forward", second, second}}));
    return DistanceBetween(*a, 0, *b, 0, /*ignores_dtypes=*/false);
  }

  ScratchFolder scratch;
  fs::path good = fs::path(scratch.path()) / "good";
  fs::path bad = fs::path(scratch.path()) / "bad";
};

}  // namespace tensortap::analysis
