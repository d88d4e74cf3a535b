// Implements `tensortap compare` and `tensortap nan`.
#include <algorithm>
#include <filesystem>
#include <iostream>
#include <memory>

#include "common/net/exit_codes.h"
#include "tools/analysis/compare/comparison.h"
#include "tools/analysis/nan/job_search.h"
#include "tools/analysis/report/permissions.h"
#include "tools/analysis/report/reports.h"
#include "tools/cli/analyze/dump_reading.h"
#include "tools/cli/ui/commands.h"
#include "tools/cli/ui/progress.h"

namespace tensortap {
namespace {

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
  std::cout << (as_json ? analysis::JsonReport(result)
                        : analysis::TextReport(result, text_options...));
  if (!std::cout.flush()) return kExitUsage;
  return verdict ? static_cast<int>(*verdict) : kExitUsage;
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
  const absl::StatusOr<analysis::Run> good = flags.selection.Find(flags.good);
  if (!good.ok()) return FailWithoutVerdict(good.status());
  const absl::StatusOr<analysis::Run> bad = flags.selection.Find(flags.bad);
  if (!bad.ok()) return FailWithoutVerdict(bad.status());
  if (flags.baseline) {
    absl::StatusOr<analysis::Run> baseline = flags.selection.Find(*flags.baseline);
    if (!baseline.ok()) return FailWithoutVerdict(baseline.status());
    options.baseline = *std::move(baseline);
  }
  Progress progress(good->Bytes() + bad->Bytes() +
                    (options.baseline ? options.baseline->Bytes() : 0));
  options.on_bytes = progress.Listener();
  const absl::StatusOr<analysis::Comparison> comparison =
      analysis::CompareRuns(*good, *bad, options);
  progress.Clear();
  if (!comparison.ok()) return FailWithoutVerdict(comparison.status());
  const int exit_status =
      Conclude(*comparison, comparison->diverged(), flags.json, flags.lists_layers);
  if (!flags.html) return exit_status;
  Progress again(analysis::Run{"", comparison->focus.dumps.good}.Bytes() +
                 analysis::Run{"", comparison->focus.dumps.bad}.Bytes());
  options.on_bytes = again.Listener();
  const analysis::Run no_run;
  const analysis::NarrowedUmask narrowed(
      analysis::PathsOf({&*good, &*bad, options.baseline ? &*options.baseline : &no_run}),
      std::filesystem::path(*flags.html).parent_path());
  const absl::Status written = analysis::WriteHtmlReport(*comparison, options, *flags.html);
  again.Clear();
  return written.ok() ? exit_status : FailWithoutVerdict(written);
}

int FindNan(const NanFlags& flags) {
  const absl::StatusOr<analysis::JobSearch> job = analysis::JobSearch::Plan(
      flags.run, [&flags](const std::string& path) { return flags.selection.Find(path); });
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
                    "in it, or a dump.json",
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
                .help = "A dump path, the folder of one step or one rank in it, or a dump.json",
                .value = &flags->run},
               {.name = "--json", .help = "Print the verdict as JSON", .value = &flags->json}}),
          .run = [flags] { return FindNan(*flags); }};
}

}  // namespace tensortap
