// Implements `tensortap compare` and `tensortap nan`.
#include <algorithm>
#include <filesystem>
#include <iostream>
#include <memory>

#include "common/net/exit_codes.h"
#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/compare/stage_memory.h"
#include "tools/analysis/dumps/stages.h"
#include "tools/analysis/nan/job_search.h"
#include "tools/analysis/report/permissions.h"
#include "tools/analysis/report/reports.h"
#include "tools/analysis/weights/checkpoint.h"
#include "tools/cli/analyze/dump_reading.h"
#include "tools/cli/analyze/stage_report.h"
#include "tools/cli/analyze/weight_report.h"
#include "tools/cli/ui/commands.h"
#include "tools/cli/ui/progress.h"

namespace tensortap {
namespace {

using analysis::Stage;

struct CompareFlags {
  std::string good;
  std::string bad;
  std::optional<std::string> html;
  std::optional<std::string> baseline;
  std::optional<std::vector<std::string>> maps;
  std::optional<std::vector<std::string>> set_aside;
  analysis::Strictness strictness;
  bool lists_layers = false;
  SelectionFlags selection;
  bool json = false;
};

struct NanFlags {
  std::string run;
  SelectionFlags selection;
  bool json = false;
};

// Prints the error and returns 2. As with diff, exit status 1 means a finding, so no error may use
// it.
int FailWithoutVerdict(const absl::Status& why) { return FailUsage(why.message()); }

int Conclude(const auto& result, std::optional<bool> verdict, bool as_json,
             const auto&... text_options) {
  std::cout << (as_json ? JsonReport(result) : TextReport(result, text_options...));
  if (!std::cout.flush()) return kExitUsage;
  return verdict ? static_cast<int>(*verdict) : kExitUsage;
}

// Compares one pair of runs, which may be a stage of the runs that the flags name.
class RunComparer {
 public:
  RunComparer(const CompareFlags& flags, analysis::ComparisonOptions options)
      : flags_(flags), options_(std::move(options)) {}

  absl::StatusOr<analysis::Comparison> Compare(const Stage& stage,
                                               const analysis::Selection& selection) {
    if (absl::Status status = Find(stage, selection); !status.ok()) return status;
    Progress progress(good_.Bytes() + bad_.Bytes() +
                      (options_.baseline ? options_.baseline->Bytes() : 0));
    options_.on_bytes = progress.Listener();
    absl::StatusOr<analysis::Comparison> comparison = analysis::CompareRuns(good_, bad_, options_);
    progress.Clear();
    return comparison;
  }

  // `comparison` is what Compare returned for the same stage and selection.
  absl::Status WriteHtml(const std::string& path, const analysis::Comparison& comparison,
                         const Stage& stage, const analysis::Selection& selection) {
    if (absl::Status status = Find(stage, selection); !status.ok()) return status;
    Progress progress(analysis::Run{"", comparison.focus.dumps.good}.Bytes() +
                      analysis::Run{"", comparison.focus.dumps.bad}.Bytes());
    options_.on_bytes = progress.Listener();
    const analysis::Run no_run;
    const analysis::NarrowedUmask narrowed(
        analysis::PathsOf({&good_, &bad_, options_.baseline ? &*options_.baseline : &no_run}),
        std::filesystem::path(path).parent_path());
    absl::Status written = analysis::WriteHtmlReport(comparison, options_, path);
    progress.Clear();
    return written;
  }

 private:
  absl::Status Find(const Stage& stage, const analysis::Selection& selection) {
    std::vector runs = {std::pair{flags_.good, &good_}, std::pair{flags_.bad, &bad_}};
    if (flags_.baseline) runs.emplace_back(*flags_.baseline, &options_.baseline.emplace());
    for (const auto& [root, run] : runs) {
      absl::StatusOr<analysis::Run> found = stage.FindIn(root, selection);
      if (!found.ok()) return found.status();
      *run = *std::move(found);
    }
    return absl::OkStatus();
  }

  const CompareFlags& flags_;
  analysis::ComparisonOptions options_;
  analysis::Run good_;
  analysis::Run bad_;
};

int CompareStages(const CompareFlags& flags, const analysis::Selection& selection,
                  analysis::StagePairing pairing, RunComparer& comparer) {
  for (std::vector<Stage>* stages : {&pairing.both, &pairing.only_good, &pairing.only_bad})
    std::erase_if(*stages, [&](const Stage& stage) { return !stage.MayHold(selection); });
  if (pairing.empty()) return FailUsage("Neither run has a stage in the step that --step gives.");
  StageReport report{.pairing = std::move(pairing), .stages = {}};
  const std::vector<Stage>& stages = report.pairing.both;
  report.stages.resize(stages.size());
  for (const std::size_t at : analysis::OrderOfJudging(stages, flags.good))
    report.stages[at] = {stages[at], comparer.Compare(stages[at], selection)};
  const int exit_status = Conclude(report, report.diverged(), flags.json, flags.lists_layers);
  const StageVerdict* const focus = report.Focus();
  if (!flags.html || focus == nullptr) return exit_status;
  const absl::Status written =
      comparer.WriteHtml(*flags.html, *focus->comparison, focus->stage, selection);
  return written.ok() ? exit_status : FailWithoutVerdict(written);
}

int CompareCheckpoint(const CompareFlags& flags, analysis::ComparisonOptions options,
                      const analysis::Selection& selection) {
  if (flags.html || flags.baseline || flags.lists_layers)
    return FailUsage(
        "--html, --baseline and --layers are for two dumps. Leave them out to compare weights.");
  std::optional<Progress> progress;
  const absl::StatusOr<analysis::WeightComparison> comparison = analysis::CompareWeights(
      flags.good, flags.bad,
      {.selection = selection,
       .mapping = std::move(options.mapping),
       .set_aside = std::move(options.set_aside),
       .ignores_dtypes = flags.strictness.ignores_dtypes,
       .start_progress = [&](std::uint64_t bytes) { return progress.emplace(bytes).Listener(); }});
  progress.reset();
  return comparison.ok() ? Conclude(*comparison, comparison->diverged(), flags.json)
                         : FailWithoutVerdict(comparison.status());
}

int Compare(const CompareFlags& flags) {
  if (flags.html && flags.html->starts_with("--"))
    return FailUsage("--html needs a file's name, such as report.html.");
  analysis::ComparisonOptions options;
  options.strictness = flags.strictness;
  options.set_aside = flags.set_aside.value_or(std::vector<std::string>());
  if (std::ranges::count(options.set_aside, "") > 0)
    return FailUsage("--set-aside needs a part of the name of a call, a module or a parameter.");
  for (const std::string& path : flags.maps.value_or(std::vector<std::string>())) {
    if (const absl::Status status = options.mapping.AddFile(path); !status.ok())
      return FailWithoutVerdict(status);
  }
  const absl::StatusOr<analysis::Selection> selection = flags.selection.Parse();
  if (!selection.ok()) return FailWithoutVerdict(selection.status());
  if (analysis::IsCheckpoint(flags.good) || analysis::IsCheckpoint(flags.bad))
    return CompareCheckpoint(flags, std::move(options), *selection);
  auto pairing = analysis::StagePairing::Of(flags.good, flags.bad);
  analysis::StageMemory stages;
  if (!pairing.empty() || analysis::AreOneStageOfVerl(flags.good, flags.bad))
    options.stages = &stages;
  RunComparer comparer(flags, std::move(options));
  if (!pairing.empty()) return CompareStages(flags, *selection, std::move(pairing), comparer);
  const absl::StatusOr<analysis::Comparison> comparison = comparer.Compare({}, *selection);
  if (!comparison.ok()) return FailWithoutVerdict(comparison.status());
  const int exit_status =
      Conclude(*comparison, comparison->diverged(), flags.json, flags.lists_layers);
  if (!flags.html) return exit_status;
  const absl::Status written = comparer.WriteHtml(*flags.html, *comparison, {}, *selection);
  return written.ok() ? exit_status : FailWithoutVerdict(written);
}

int FindNan(const NanFlags& flags) {
  const absl::StatusOr<analysis::Selection> selection = flags.selection.Parse();
  if (!selection.ok()) return FailWithoutVerdict(selection.status());
  const absl::StatusOr<analysis::JobSearch> job = analysis::JobSearch::Plan(flags.run, *selection);
  if (!job.ok()) return FailWithoutVerdict(job.status());
  Progress progress(job->Bytes());
  const absl::StatusOr<analysis::NanSearch> search = job->Search(progress.Listener());
  progress.Clear();
  return search.ok() ? Conclude(*search, search->found(), flags.json)
                     : FailWithoutVerdict(search.status());
}

}  // namespace

Command CompareCommand() {
  const auto flags = std::make_shared<CompareFlags>();
  return {
      .name = "compare",
      .help =
          "Find the first call where two runs diverge. Exits with 0 if they agree, 1 if they "
          "diverge, and 2 if there is an error or no verdict",
      .arguments = flags->selection.AppendTo(
          {{.name = "GOOD",
            .help = "The run that you trust: a dump path, the folder of one step or one rank "
                    "in it, a dump.json, or a folder of stages as verl writes. To compare weights, "
                    "give a safetensors file or a Hugging Face model folder",
            .value = &flags->good},
           {.name = "BAD",
            .help = "The run that you suspect, given in the same way",
            .value = &flags->bad},
           {.name = "--json", .help = "Print the verdict as JSON", .value = &flags->json},
           {.name = "--html",
            .help = "Also write an HTML report, which opens without a network connection",
            .value = &flags->html,
            .value_name = "FILE"},
           {.name = "--baseline",
            .help = "A second good run. Its differences from GOOD show how much noise to allow",
            .value = &flags->baseline,
            .value_name = "RUN"},
           {.name = "--map",
            .help = "A YAML file that maps module and operator names in BAD to those in GOOD",
            .value = &flags->maps,
            .value_name = "FILE"},
           {.name = "--set-aside",
            .help = "Don't count a finding whose call, module or parameter has this text in its "
                    "name, and go on to the next",
            .value = &flags->set_aside,
            .value_name = "TEXT"},
           {.name = "--layers",
            .help = "List the error that every layer adds, and not only the largest ones",
            .value = &flags->lists_layers},
           {.name = "--exact",
            .help = "Report any difference, even one that rounding explains",
            .value = &flags->strictness.is_exact},
           {.name = "--ignore-dtypes",
            .help = "Let the runs use different floating-point dtypes, and allow the rounding "
                    "error of the less precise one",
            .value = &flags->strictness.ignores_dtypes}}),
      .run = [flags] { return Compare(*flags); }};
}

Command NanCommand() {
  const auto flags = std::make_shared<NanFlags>();
  return {.name = "nan",
          .help =
              "Find the call that produced the first NaN or Inf. Exits with 0 if there is none, 1 "
              "if there is one, and 2 if there is an error or no verdict",
          .arguments = flags->selection.AppendTo(
              {{.name = "RUN",
                .help = "A dump path, the folder of one step or one rank in it, a dump.json, or a "
                        "folder of stages as verl writes",
                .value = &flags->run},
               {.name = "--json", .help = "Print the verdict as JSON", .value = &flags->json}}),
          .run = [flags] { return FindNan(*flags); }};
}

}  // namespace tensortap
