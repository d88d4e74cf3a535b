#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/user_text.h"
#include "common/formats/reports/flight.h"
#include "tools/analysis/dumps/dump_reader.h"
#include "tools/cli/live/status_report.h"
#include "tools/cli/run/run_messages.h"

namespace tensortap {
namespace {

using v1::ProcessStatus;

// Describes the first NaN, or else the first infinity, which matters less because it may be in a
// mask.
std::string FirstNonFinite(const std::vector<ProcessStatus>& processes) {
  const ProcessStatus* owner = nullptr;
  const v1::Sighting* first = nullptr;
  const auto order = [](const v1::Sighting& sighting, const ProcessStatus& process) {
    return std::tuple(!sighting.is_nan(), sighting.step(), process.rank());
  };
  for (const ProcessStatus& process : processes) {
    if (!process.has_first_non_finite()) continue;
    const v1::Sighting& own =
        process.has_first_nan() ? process.first_nan() : process.first_non_finite();
    if (first != nullptr && order(own, process) >= order(*first, *owner)) continue;
    owner = &process;
    first = &own;
  }
  if (first == nullptr) return "No record has a NaN or an infinity.";
  return absl::StrCat(
      "First ", DescribeSighting(*first),
      owner->has_rank() ? absl::StrCat(", on rank ", owner->rank()) : "",
      first->is_nan()
          ? "."
          : ". No record has a NaN, and infinities can be harmless. Run `tensortap nan` to check.");
}

std::string SummariseFlight(const std::vector<ProcessStatus>& processes) {
  const ProcessStatus& busiest = *std::ranges::max_element(
      processes, {}, [](const ProcessStatus& process) { return process.flight().writes(); });
  const std::uint64_t writes = busiest.flight().writes();
  if (writes == 0) {
    return absl::StrCat("The flight recorder watched ", Counted(processes.size(), "process"),
                        " to step ", busiest.step(), ", and nothing set it off.");
  }
  return absl::StrCat(DescribeWrite(busiest.flight().last_write()),
                      writes == 1 ? "" : absl::StrCat(" It wrote ", writes, " times in all."));
}

// Returns whether a step's training state has an entry of training, or nullopt if it can't be read.
std::optional<bool> HasTraining(const ProcessStatus& process, std::int64_t step) {
  const std::filesystem::path folder =
      std::filesystem::path(*process.recorded_paths().rbegin()) / absl::StrCat("step", step) /
      (process.has_rank() ? absl::StrCat("rank", process.rank()) : "rank");
  const auto dump =
      analysis::ReadDump({.file = folder / "dump.json", .step = step}, {}, analysis::Files::kState);
  if (!dump.ok()) return std::nullopt;
  const auto has = [&](analysis::Mode mode) {
    return std::ranges::count((*dump)->calls, mode, &analysis::Call::mode) != 0;
  };
  if (has(analysis::Mode::kTraining)) return true;
  return has(analysis::Mode::kEvaluation) ? std::optional(false) : std::nullopt;
}

// A trainer evaluates after its last update, which begins a step that never trains.
bool EndsWithEvaluation(const ProcessStatus& process) {
  return process.steps_recorded() > 1 && !process.recorded_paths().empty() &&
         HasTraining(process, process.step()) == false &&
         HasTraining(process, process.step() - 1) == true;
}

std::string SummariseDumps(const std::vector<ProcessStatus>& processes) {
  if (processes.empty()) {
    return "Nothing was recorded by this command on this machine. Unless a message above gives "
           "another reason, no process attached to tensortap. A Python process attaches when it "
           "first calls a module or cell that has parameters, or steps an optimizer. At level L2, "
           "other programs attach when they call aclInit. A script that imports msprobe's "
           "PrecisionDebugger is left to record itself, unless you give a flag such as --step.";
  }
  if (std::ranges::any_of(processes, &ProcessStatus::lost_daemon)) {
    return "The daemon died during this run, so the dump is incomplete. Run `tensortap recover` on "
           "the dump to write the step that was open, and then `tensortap verify` to see what the "
           "dump holds.";
  }
  if (std::ranges::any_of(processes, &ProcessStatus::has_flight)) return SummariseFlight(processes);
  std::uint64_t writers = 0;
  std::uint64_t steps = 0;
  std::uint64_t records = 0;
  std::uint64_t dropped = 0;
  std::uint64_t incomplete = 0;
  std::int64_t last_step = 0;
  bool checks_overflow = false;
  std::set<std::string> paths;
  for (const ProcessStatus& process : processes) {
    last_step = std::max(last_step, process.step());
    if (process.steps_recorded() == 0) continue;
    ++writers;
    checks_overflow |= process.task() == v1::Config::TASK_OVERFLOW_CHECK;
    steps = std::max(steps, process.steps_recorded());
    records += process.records_written();
    dropped += process.records_dropped();
    incomplete += process.steps_incomplete();
    for (const std::string& path : process.recorded_paths()) paths.insert(EscapeControls(path));
  }
  if (writers == 0) {
    return absl::StrCat(Counted(processes.size(), "process"), " ran to step ", last_step,
                        ", and no step was recorded.");
  }
  const ProcessStatus& longest =
      *std::ranges::max_element(processes, {}, &ProcessStatus::steps_recorded);
  const bool ends_with_evaluation = EndsWithEvaluation(longest);
  std::string text =
      absl::StrCat("Recorded ", Counted(steps - (ends_with_evaluation ? 1 : 0), "step"), " of ",
                   Counted(writers, "process"), " in ", absl::StrJoin(paths, " and "), ": ",
                   Counted(records, "record"), ", ", dropped, " dropped.\n");
  if (ends_with_evaluation) {
    absl::StrAppend(&text, "The folder step", longest.step(),
                    " holds only the evaluation after the last step.\n");
  }
  if (incomplete != 0) {
    absl::StrAppend(&text, "Incomplete: ", Counted(incomplete, "folder"),
                    ". The manifest.json in each folder says why.\n");
  }
  if (records != 0) return text + FirstNonFinite(processes);
  if (incomplete != 0) return text + "No call was recorded.";
  if (checks_overflow) return text + "No call that was seen overflowed.";
  return text +
         "No call was recorded. Each step's manifest.json lists the filters that matched nothing, "
         "and any compiled code that could not be recorded.";
}

bool IsMonitor(const ProcessStatus& process) { return process.task() == v1::Config::TASK_MONITOR; }

}  // namespace

std::string SummariseRun(std::vector<ProcessStatus> processes) {
  const auto monitors = std::ranges::stable_partition(processes, std::not_fn(IsMonitor));
  if (monitors.empty()) return SummariseDumps(processes);
  const ProcessStatus& longest =
      *std::ranges::max_element(monitors, {}, &ProcessStatus::steps_recorded);
  const std::string text = absl::StrCat(
      "The monitor measured ", Counted(longest.steps_recorded(), "step"),
      longest.recorded_paths().empty() ? "" : " in " + EscapeControls(longest.recorded_paths(0)),
      ".");
  processes.erase(monitors.begin(), monitors.end());
  const bool has_dumps = std::ranges::any_of(processes, [](const ProcessStatus& process) {
    return process.steps_recorded() != 0 || process.has_flight() || process.lost_daemon();
  });
  return has_dumps ? absl::StrCat(text, "\n", SummariseDumps(processes)) : text;
}

}  // namespace tensortap
