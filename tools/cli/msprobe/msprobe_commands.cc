#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>
#include <sstream>

#include "common/base/user_text.h"
#include "tools/analysis/compare/stage_memory.h"
#include "tools/analysis/dumps/stages.h"
#include "tools/analysis/msprobe/result_files.h"
#include "tools/analysis/nan/job_search.h"
#include "tools/analysis/report/permissions.h"
#include "tools/analysis/report/reports.h"
#include "tools/cli/msprobe/commands.h"
#include "tools/cli/msprobe/flags.h"
#include "tools/cli/python/commands.h"
#include "tools/cli/ui/command.h"
#include "tools/cli/ui/progress.h"

namespace tensortap {
namespace {

struct LackedCommand {
  std::string_view name;
  std::string_view advice;
};

constexpr std::string_view kUseMsprobes = "msprobe's own command accepts tensortap's dumps.";
constexpr std::array<LackedCommand, 7> kLackedCommands = {{
    {"graph_visualize", kUseMsprobes},
    {"data2db", kUseMsprobes},
    {"merge_result", "`tensortap compare GOOD BAD` gives one verdict for all ranks."},
    {"config_check", "`tensortap compare GOOD BAD` lists the recorded settings that differ."},
    {"parse", "`tensortap adump convert` converts CANN's files."},
    {"offline_dump", "It does not record offline models."},
    {"install_deps", "It needs no further packages."},
}};

absl::Status WriteResults(const analysis::Request& request, const MsprobeFlags& flags,
                          analysis::StageMemory* stages = nullptr, std::ostream& out = std::cout) {
  analysis::ComparisonOptions options;
  options.stages = stages;
  for (const std::string& path : flags.maps) {
    if (absl::Status status = options.mapping.AddFile(path); !status.ok()) return status;
  }
  Progress progress(request.tested.Bytes() + request.trusted.Bytes());
  options.on_bytes = progress.Listener();
  const analysis::NarrowedUmask narrowed(analysis::PathsOf({&request.tested, &request.trusted}),
                                         flags.results.folder);
  analysis::Comparison comparison;
  const auto paths = analysis::WriteCompareResults(request, flags.results, options, comparison);
  progress.Clear();
  if (!paths.ok()) return paths.status();
  out << analysis::TextReport(comparison);
  for (const std::string& path : *paths) out << "Wrote " << EscapeControls(path) << '\n';
  return absl::OkStatus();
}

absl::Status CompareRequest(const MsprobeFlags& flags) {
  const absl::StatusOr<analysis::Request> request = analysis::Request::Read(flags.input);
  return request.ok() ? WriteResults(*request, flags) : request.status();
}

bool IsSelected(const std::set<std::int64_t>& selection, std::int64_t number) {
  return selection.empty() || selection.contains(number);
}

absl::Status ComparePaths(const MsprobeFlags& flags, analysis::StageMemory* stages,
                          std::ostream& out) {
  analysis::Request request;
  for (const auto& [path, run] :
       {std::pair{flags.target, &request.tested}, {flags.golden, &request.trusted}}) {
    absl::StatusOr<analysis::Run> found = analysis::Run::Find(path);
    if (!found.ok()) return found.status();
    *run = *std::move(found);
    std::erase_if(run->sources, [&](const analysis::Source& source) {
      return !IsSelected(flags.ranks, source.rank) || !IsSelected(flags.steps, source.step);
    });
    if (run->sources.empty())
      return UsageError("\"", path, "\" has no dump that --rank and --step select.");
  }
  return WriteResults(request, flags, stages, out);
}

// Each stage's results go into a folder of the stage's name.
absl::Status ComparePathsOrStages(const MsprobeFlags& flags) {
  const auto stages = analysis::StagePairing::Of(flags.golden, flags.target);
  analysis::StageMemory memory;
  if (stages.empty()) {
    const bool is_stage = analysis::AreOneStageOfVerl(flags.golden, flags.target);
    return ComparePaths(flags, is_stage ? &memory : nullptr, std::cout);
  }
  for (const std::string& sentence : stages.DescribeUnpaired()) Warn(EscapeControls(sentence));
  absl::Status status = UsageError("The two folders share no stage that is selected.");
  // The stages are printed in their own order, so that a cause comes before its effects.
  std::map<std::size_t, std::ostringstream> reports;
  for (const std::size_t at : analysis::OrderOfJudging(stages.both, flags.golden)) {
    const auto& [name, step] = stages.both[at];
    MsprobeFlags own = flags;
    if (step) {
      if (!IsSelected(flags.steps, *step)) continue;
      own.steps.clear();
    }
    for (std::string* path : {&own.target, &own.golden, &own.results.folder})
      *path = std::filesystem::path(*path) / name;
    reports[at] << "In the stage " << EscapeControls(name) << ":\n\n";
    status = ComparePaths(own, &memory, reports[at]);
    if (!status.ok()) break;
  }
  for (const auto& [at, report] : reports)
    std::cout << (at == reports.begin()->first ? "" : "\n") << report.view();
  return status;
}

absl::Status AnalyseNan(const MsprobeFlags& flags) {
  const absl::StatusOr<analysis::JobSearch> job = analysis::JobSearch::Plan(flags.input, {});
  if (!job.ok()) return job.status();
  Progress progress(job->Bytes());
  const absl::StatusOr<analysis::NanSearch> search = job->Search(progress.Listener());
  progress.Clear();
  if (!search.ok()) return search.status();
  std::cout << analysis::TextReport(*search);
  if (!search->first) return absl::OkStatus();
  // The NaN may be in a stage, or in a step that was moved aside.
  const analysis::Run run = analysis::Run::Find(flags.input).value_or(analysis::Run());
  const analysis::Run shown{.path = "", .sources = {{.file = search->first->place.file}}};
  const analysis::NarrowedUmask narrowed(analysis::PathsOf({&run, &shown}), flags.results.folder);
  const absl::StatusOr<std::string> path =
      analysis::WriteAnomalyFile(*search->first, flags.results.folder);
  if (path.ok()) std::cout << "Wrote " << EscapeControls(*path) << '\n';
  return path.status();
}

}  // namespace

bool IsMsprobeCommandLine(const std::vector<std::string>& words) {
  if (words.empty()) return false;
  const std::string& first = words.front();
  return first == "-f" || first.starts_with("--framework") || first == "overflow_check" ||
         std::ranges::count(kLackedCommands, first, &LackedCommand::name) != 0 ||
         (first == "compare" && std::ranges::any_of(SplitAtEquals(words), IsRunFlag));
}

int RunAsMsprobe(const std::vector<std::string>& words) {
  for (const auto& [name, advice] : kLackedCommands) {
    if (name == words.front())
      return FailUsage("tensortap does not have msprobe's command ", name, ". ", advice);
  }
  const std::vector<std::string> split = SplitAtEquals(words);
  if (split.size() > 2 && split[0].starts_with('-') && IsPythonCommand(split[2])) {
    // The framework is not passed on, because the dump says which framework made it.
    return RunInPython({std::ranges::find(words, split[2]), words.end()});
  }
  if (std::ranges::count(split, "-h") + std::ranges::count(split, "--help") > 0) {
    std::cout << MsprobeUsage();
    return EXIT_SUCCESS;
  }
  const absl::StatusOr<MsprobeFlags> flags = MsprobeFlags::Parse(split);
  if (!flags.ok()) return Fail(flags.status());
  const absl::Status status = flags->command != "compare" ? AnalyseNan(*flags)
                              : flags->input.empty()      ? ComparePathsOrStages(*flags)
                                                          : CompareRequest(*flags);
  return status.ok() ? EXIT_SUCCESS : Fail(status);
}

Command OverflowCheckCommand() {
  return {.name = "overflow_check",
          .help = "Do the work of nan with msprobe's flags, and write msprobe's file"};
}

}  // namespace tensortap
