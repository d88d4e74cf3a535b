#include "tools/analysis/compare/comparison.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tools/analysis/compare/by_token.h"
#include "tools/analysis/compare/stage_memory.h"
#include "tools/analysis/compare/step_comparer.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/dumps/job_folders.h"
#include "tools/analysis/tokens/token_run.h"

namespace tensortap::analysis {
namespace {

// Only an exact comparison needs the checksums for its verdict.
void NoteUnconfirmedCalls(const Strictness& strictness, Comparison& comparison) {
  if (std::ranges::all_of(comparison.pairs,
                          [](const PairSummary& pair) { return pair.unconfirmed == 0; }))
    return;
  (strictness.is_exact ? comparison.gaps : comparison.notes)
      .emplace_back(
          "The bfloat16 checksums can't be compared, because msprobe 26 computes them from "
          "different bytes than msprobe 8.1.2 and earlier versions of tensortap do. Record one of "
          "the runs with this version of tensortap, which stores both kinds.");
}

// A comparison reads one folder of each run, so it reports the others that their jobs wrote.
// This adds a gap for each diverted folder of the job of `run`, and a note for each of its earlier
// attempts and each job that overlapped it. It leaves out `other`, the run that `run` is compared
// with.
void MentionOtherFolders(const Run& run, const Run& other, Comparison& comparison) {
  const auto mention = [&](const std::vector<std::string>& folders, std::string_view content,
                           std::vector<std::string>& lines) {
    for (const std::string& folder : folders) {
      const std::string path = std::filesystem::path(run.path) / folder;
      std::error_code error;
      if (std::filesystem::equivalent(path, other.path, error)) continue;
      if (!Run::Find(path, run.selection).ok()) continue;
      lines.push_back(absl::StrCat("Not compared: ", path, ", which holds ", content,
                                   ". Give that folder to compare it."));
    }
  };
  const JobFolders folders = JobFolders::Find(run.path);
  mention(folders.diverted, "more steps of the same job", comparison.gaps);
  mention(folders.earlier_attempts, "an earlier attempt of the same job", comparison.notes);
  mention(folders.overlapping_jobs, "another job that ran at the same time", comparison.notes);
}

absl::StatusOr<Comparison> CompareByCall(const Run& good, const Run& bad,
                                         const ComparisonOptions& options) {
  Comparison comparison;
  comparison.good_path = good.path;
  comparison.bad_path = bad.path;
  MentionOtherFolders(good, bad, comparison);
  MentionOtherFolders(bad, good, comparison);
  for (const Coverage& coverage : {CoverageOf(good, &bad), CoverageOf(bad, &good)}) {
    AddEachOnce(coverage.gaps, comparison.gaps);
    for (const std::string& what : coverage.exclusions)
      AddEachOnce({"Not compared: " + what}, comparison.notes);
  }
  if (options.stages != nullptr) options.stages->BeginStage(bad.path);
  StepComparer comparer(options, comparison);
  for (const StepPair& step : PairRuns(good, bad)) {
    if (absl::Status status = comparer.Compare(step); !status.ok()) return status;
    if (options.stages != nullptr) options.stages->EndStep(!comparison.findings.empty());
    if (!comparison.findings.empty() && !options.continues_after_divergence) break;
  }
  if (comparison.pairs.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", good.path, "\" and \"", bad.path,
                     "\" have no step and rank in common. To compare steps or ranks that have "
                     "different numbers, give the folder of each."));
  }
  if (!options.set_aside.empty() && comparison.set_aside.empty())
    comparison.notes.emplace_back("No finding matches the text of --set-aside.");
  NoteUnconfirmedCalls(options.strictness, comparison);
  if (std::string note = comparer.unmatched_names().Sentence(); !note.empty())
    comparison.notes.push_back(std::move(note));
  return comparison;
}

}  // namespace

ResultErrors Comparison::Results() const {
  ResultErrors largest;
  for (const PairSummary& pair : pairs) largest.Include(pair.results);
  return largest;
}

bool ComparisonOptions::SetsAside(const Finding& finding) const {
  return std::ranges::any_of(set_aside, [&](const std::string& text) {
    return absl::StrContains(finding.place.name, text) ||
           absl::StrContains(finding.place.module, text) ||
           absl::StrContains(finding.parameter, text);
  });
}

absl::StatusOr<Comparison> CompareRuns(const Run& good, const Run& bad,
                                       const ComparisonOptions& options) {
  const auto by_call = [&] { return CompareByCall(good, bad, options); };
  // A visitor of pairs, such as the writer of msprobe's tables, needs the calls.
  const bool is_by_token = !options.on_pair && HasTokens(good) && HasTokens(bad);
  absl::StatusOr<Comparison> comparison =
      is_by_token ? CompareByToken(good, bad, options, by_call) : by_call();
  if (!comparison.ok()) return comparison;
  if (comparison->tokens != nullptr) {
    MentionOtherFolders(good, bad, *comparison);
    MentionOtherFolders(bad, good, *comparison);
  } else if (HasTokens(good) != HasTokens(bad)) {
    comparison->notes.emplace_back(
        "Only one run was recorded with --tokens, so they are compared call by call.");
  }
  return comparison;
}

}  // namespace tensortap::analysis
