// Implements `tensortap recover` and `tensortap verify`.
#include <sys/stat.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/user_text.h"
#include "common/recovery/dump_tree.h"
#include "common/recovery/recover_step.h"
#include "common/recovery/verify_step.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/dumps/dump_reader.h"
#include "tools/analysis/dumps/job_folders.h"
#include "tools/cli/ui/commands.h"
#include "tools/cli/ui/json_output.h"
#include "tools/cli/verify/open_folders.h"

namespace tensortap {
namespace {

namespace fs = std::filesystem;
using State = StepVerdict::State;
using Outcome = Recovery::Outcome;

constexpr int kExitIncomplete = 3;
constexpr std::array<std::string_view, 5> kStateNames = {"whole", "incomplete", "open",
                                                         "unrecovered", "damaged"};

struct Flags {
  std::string folder;
  bool json = false;
};

struct CheckedFolder {
  std::string path;
  StepVerdict verdict;
  // Another job's folder is listed, but does not affect the exit status.
  bool is_of_another_job = false;
};

std::string_view NameOf(State state) { return kStateNames.at(static_cast<std::size_t>(state)); }

std::string Below(const DumpTree& tree, const fs::path& path) {
  return path.lexically_relative(tree.top);
}

std::string Describe(const Recovery& recovery) {
  switch (recovery.outcome) {
    case Outcome::kInUse:
      return "left alone, because a daemon is writing it";
    case Outcome::kBlank:
      return "its journal was empty";
    case Outcome::kFilesKept:
      return "its files were already up to date, with " + Counted(recovery.records, "record");
    default:
      return "rebuilt with " + Counted(recovery.records, "record");
  }
}

int Recover(const Flags& flags) {
  // Recovered files get their job's permissions, so this process's umask must not narrow them.
  umask(S_IWGRP | S_IRWXO);
  const absl::StatusOr<DumpTree> tree = DumpTree::Find(flags.folder);
  if (!tree.ok()) return Fail(tree.status());
  const RecoveryOptions options{
      .cause = {.reason = kGapCutShort,
                .detail = "The daemon died or could not write while the step was open. The files "
                          "were rebuilt from its journal, and lack whatever came later."}};
  for (const std::string& error : tree->errors) Warn(error);
  std::uint64_t rebuilt = 0;
  std::uint64_t failed = tree->errors.size();
  const std::set<fs::path> open = FindOpenFolders(tree->rank_folders);
  for (const fs::path& path : tree->rank_folders) {
    const absl::StatusOr<Folder> folder = Folder::OpenExisting(path);
    absl::StatusOr<Recovery> recovery = Recovery{.outcome = Outcome::kInUse};
    if (!open.contains(path))
      recovery = folder.ok() ? RecoverStep(*folder, options) : folder.status();
    if (!recovery.ok()) {
      ++failed;
      Warn(absl::StrCat(Below(*tree, path), " was not recovered, and keeps its journal: ",
                        recovery.status().message(), "."));
    } else if (recovery->outcome != Outcome::kNoJournal) {
      if (recovery->outcome == Outcome::kRebuilt) ++rebuilt;
      std::cout << EscapeControls(Below(*tree, path)) << ": " << Describe(*recovery) << ".\n";
    }
  }
  tree->RemoveLeftoverJournals();
  std::cout << "Rebuilt " << rebuilt << " of " << Counted(tree->rank_folders.size(), "folder")
            << ".\n";
  return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

// Checks a step's records, because intact files may still lack the statistics of some tensors.
void CheckRecords(const fs::path& path, StepVerdict& verdict, analysis::Coverage& coverage) {
  const absl::StatusOr<analysis::Run> run = analysis::Run::Find(path);
  const auto dump = run.ok() ? analysis::ReadDump(run->sources.front()) : run.status();
  if (!dump.ok()) {
    verdict.state = State::kDamaged;
    verdict.findings.emplace_back(dump.status().message());
    return;
  }
  (*dump)->gaps.clear();  // VerifyStep and CheckTree already report these gaps.
  verdict.findings = analysis::GapsOf(**dump);
  if (!verdict.findings.empty()) verdict.state = State::kIncomplete;
  analysis::AddEachOnce(analysis::ExclusionsOf(**dump), coverage.exclusions);
}

// Looks for absent steps and ranks in each dump path of the tree, or in the one step that it is.
void CheckRuns(const DumpTree& tree, const analysis::JobFolders& job,
               analysis::Coverage& coverage) {
  std::set<fs::path> runs;
  for (const fs::path& path : tree.rank_folders) {
    if (!IsRankFolderPath(path) || path == tree.top) continue;
    if (job.IsOfAnotherJob(Below(tree, path))) continue;
    runs.insert(path.parent_path() == tree.top ? tree.top : path.parent_path().parent_path());
  }
  for (const fs::path& path : runs) {
    const absl::StatusOr<analysis::Run> run = analysis::Run::Find(path);
    if (!run.ok()) continue;
    const analysis::Coverage found = analysis::CoverageOf(*run);
    analysis::AddEachOnce(found.gaps, coverage.gaps);
    if (path == tree.top) analysis::AddEachOnce(found.exclusions, coverage.exclusions);
  }
}

std::vector<CheckedFolder> CheckTree(const DumpTree& tree, const analysis::JobFolders& job,
                                     analysis::Coverage& coverage) {
  std::vector<CheckedFolder> checked;
  // Maps each folder that could not be written to the folder whose manifest says so.
  std::map<fs::path, std::string> unwritten;
  const std::set<fs::path> open = FindOpenFolders(tree.rank_folders);
  for (const fs::path& path : tree.rank_folders) {
    CheckedFolder& entry = checked.emplace_back(CheckedFolder{Below(tree, path), {}});
    if (open.contains(path)) {
      entry.verdict.state = State::kOpen;
      entry.verdict.findings.emplace_back("A daemon is writing it");
    } else if (const absl::StatusOr<Folder> folder = Folder::OpenExisting(path); folder.ok()) {
      entry.verdict = VerifyStep(*folder);
      analysis::Coverage ignored;
      if (entry.verdict.state == State::kWhole) {
        CheckRecords(path, entry.verdict, job.IsOfAnotherJob(entry.path) ? ignored : coverage);
      }
    } else {
      entry.verdict.state = State::kDamaged;
      entry.verdict.findings.emplace_back(folder.status().message());
    }
    // Other steps are of interest only if the whole dump is being checked.
    if (!IsRankFolderPath(path) || path == tree.top || path.parent_path() == tree.top) continue;
    for (const std::int64_t step : entry.verdict.unwritten_steps) {
      unwritten.emplace(
          path.parent_path().parent_path() / absl::StrCat("step", step) / path.filename(),
          entry.path);
    }
  }
  for (const fs::path& path : tree.rank_folders) unwritten.erase(path);
  for (const auto& [path, reporter] : unwritten) {
    StepVerdict& verdict = checked.emplace_back(CheckedFolder{Below(tree, path), {}}).verdict;
    verdict.state = State::kIncomplete;
    verdict.findings.push_back("This step could not be written, according to the manifest of " +
                               reporter);
  }
  for (CheckedFolder& folder : checked) folder.is_of_another_job = job.IsOfAnotherJob(folder.path);
  return checked;
}

void PrintAsJson(const std::vector<CheckedFolder>& checked, const analysis::Coverage& coverage) {
  Json folders = Json::array();
  for (const CheckedFolder& folder : checked) {
    folders.push_back({{"path", folder.path},
                       {"state", NameOf(folder.verdict.state)},
                       {"records", folder.verdict.records},
                       {"of_another_job", folder.is_of_another_job},
                       {"findings", folder.verdict.findings}});
  }
  const Json report = {
      {"folders", folders}, {"gaps", coverage.gaps}, {"not_recorded", coverage.exclusions}};
  std::cout << FormatJson(report, 1) << '\n';
}

void PrintAsText(const std::vector<CheckedFolder>& checked, const analysis::Coverage& coverage) {
  std::map<State, std::uint64_t> counts;
  std::uint64_t records = 0;
  for (const auto& [path, verdict, is_of_another_job] : checked) {
    ++counts[verdict.state];
    records += verdict.records;
    if (verdict.state == State::kWhole) continue;
    std::cout << EscapeControls(path) << ": " << NameOf(verdict.state)
              << (is_of_another_job
                      ? " (it belongs to another job, and does not affect the exit status)\n"
                      : "\n");
    for (const std::string& finding : verdict.findings) {
      std::cout << "  " << EscapeControls(finding) << (finding.ends_with('.') ? "\n" : ".\n");
    }
  }
  const auto format = [](std::string* out, const auto& count) {
    absl::StrAppend(out, count.second, " ", NameOf(count.first));
  };
  std::cout << Counted(checked.size(), "folder") << " with " << Counted(records, "record") << ": "
            << absl::StrJoin(counts, ", ", format) << ".\n";
  for (const std::string& gap : coverage.gaps) {
    std::cout << "The dump is incomplete: " << EscapeControls(gap) << '\n';
  }
  for (const std::string& what : coverage.exclusions) {
    std::cout << "Not recorded: " << EscapeControls(what) << '\n';
  }
}

int Verify(const Flags& flags) {
  const absl::StatusOr<DumpTree> tree = DumpTree::Find(flags.folder);
  if (!tree.ok()) return Fail(tree.status());
  for (const std::string& error : tree->errors) Warn(error);
  analysis::Coverage coverage;
  const analysis::JobFolders job = analysis::JobFolders::Find(tree->top);
  CheckRuns(*tree, job, coverage);
  const std::vector<CheckedFolder> checked = CheckTree(*tree, job, coverage);
  (flags.json ? PrintAsJson : PrintAsText)(checked, coverage);
  if (!tree->errors.empty()) return EXIT_FAILURE;
  bool is_whole = coverage.gaps.empty();
  for (const CheckedFolder& folder : checked) {
    if (folder.is_of_another_job) continue;
    const State state = folder.verdict.state;
    if (state == State::kUnrecovered || state == State::kDamaged) return EXIT_FAILURE;
    is_whole = is_whole && state == State::kWhole;
  }
  return is_whole ? EXIT_SUCCESS : kExitIncomplete;
}

Argument FolderArgument(Flags& flags) {
  return {.name = "DIR",
          .help = "A dump path, or the folder of one step or one rank in it",
          .value = &flags.folder};
}

}  // namespace

Command RecoverCommand() {
  const auto flags = std::make_shared<Flags>();
  return {.name = "recover",
          .help = "Rebuild the files of the steps that were being written when the daemon died",
          .arguments = {FolderArgument(*flags)},
          .run = [flags] { return Recover(*flags); }};
}

Command VerifyCommand() {
  const auto flags = std::make_shared<Flags>();
  return {
      .name = "verify",
      .help =
          "Check that a dump is complete and undamaged. Exits with 0 if it is, 3 if it is "
          "incomplete, and 1 if it is damaged or needs `tensortap recover`",
      .arguments = {FolderArgument(*flags),
                    {.name = "--json", .help = "Print the result as JSON", .value = &flags->json}},
      .run = [flags] { return Verify(*flags); }};
}

}  // namespace tensortap
