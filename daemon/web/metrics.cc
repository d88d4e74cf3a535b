#include "daemon/web/metrics.h"

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/base/user_text.h"

namespace tensortap {
namespace {

using Process = v1::ProcessStatus;
using Sample = std::optional<double>;

struct Metric {
  std::string_view name;
  std::string_view help;
  Sample (*read)(const Process&);
};

template <auto Field>
Sample Read(const Process& process) {
  return static_cast<double>((process.*Field)());
}

template <auto Has, auto Field>
Sample ReadLastStep(const Process& process) {
  if (process.history().empty() || !(*process.history().rbegin().*Has)()) return std::nullopt;
  return (*process.history().rbegin().*Field)();
}

Sample StepOf(bool is_present, const v1::Sighting& sighting) {
  return is_present ? Sample(static_cast<double>(sighting.step())) : std::nullopt;
}

using Step = v1::StepSummary;
constexpr Metric kMetrics[] = {
    {"step", "The step that the process is in.", Read<&Process::step>},
    {"step_age_seconds", "How long the process has been in its current step.",
     Read<&Process::seconds_in_step>},
    {"recording", "1 while the process is recording.",
     [](const Process& p) -> Sample { return p.state() == Process::STATE_RECORDING; }},
    {"problem",
     "1 if the process's dump can't be written, or the daemon has stopped reading its records.",
     [](const Process& p) -> Sample { return !p.problem().empty(); }},
    {"ring_fill_ratio", "How full the process's ring buffer is, from 0 to 1.",
     Read<&Process::ring_fill>},
    {"calls_total", "Calls seen while recording.", Read<&Process::calls>},
    {"records_written_total", "Records written.", Read<&Process::records_written>},
    {"records_dropped_total", "Records that were dropped because the ring buffer was full.",
     Read<&Process::records_dropped>},
    {"steps_recorded_total", "Steps recorded.", Read<&Process::steps_recorded>},
    {"steps_incomplete_total", "Recorded steps whose manifest lists something missing.",
     Read<&Process::steps_incomplete>},
    {"flight_writes_total", "How often the process's flight recorder has written its steps.",
     [](const Process& p) { return p.has_flight() ? Sample(p.flight().writes()) : std::nullopt; }},
    {"monitor_alerts_total", "Alerts that the process's monitor has raised.",
     [](const Process& p) { return p.has_alerts() ? Sample(p.alerts().count()) : std::nullopt; }},
    {"first_non_finite_step", "The first recorded step with a NaN or an infinity.",
     [](const Process& p) { return StepOf(p.has_first_non_finite(), p.first_non_finite()); }},
    {"first_nan_step", "The first recorded step with a NaN.",
     [](const Process& p) { return StepOf(p.has_first_nan(), p.first_nan()); }},
    {"forward_norm", "The largest norm of a forward result in the last recorded step.",
     ReadLastStep<&Step::has_forward_norm, &Step::forward_norm>},
    {"backward_norm", "The largest norm of a backward result in the last recorded step.",
     ReadLastStep<&Step::has_backward_norm, &Step::backward_norm>},
    {"gradient_norm", "The norm of the parameters' gradients in the last recorded step.",
     ReadLastStep<&Step::has_gradient_norm, &Step::gradient_norm>}};

std::string Label(std::string_view key, std::string_view value) {
  return absl::StrCat(key, "=\"",
                      absl::StrReplaceAll(EscapeControls(value), {{"\\", "\\\\"}, {"\"", "\\\""}}),
                      "\"");
}

void Declare(std::string_view name, std::string_view help, std::string& out) {
  absl::StrAppend(&out, "# HELP tensortap_", name, " ", help, "\n# TYPE tensortap_", name,
                  name.ends_with("_total") ? " counter\n" : " gauge\n");
}

void AppendOne(std::string_view name, std::string_view help, std::string_view labels,
               std::int64_t value, std::string& out) {
  Declare(name, help, out);
  absl::StrAppend(&out, "tensortap_", name, labels, " ", value, "\n");
}

}  // namespace

std::string FormatMetrics(const v1::StatusReply& status) {
  std::string out;
  AppendOne("build_info", "The daemon's version.",
            absl::StrCat("{", Label("version", status.version()), "}"), 1, out);
  AppendOne("uptime_seconds", "How long the daemon has run.", "", status.uptime_seconds(), out);
  AppendOne("processes", "Attached processes.", "", status.processes_size(), out);

  // The label is not called "job", because Prometheus sets that one itself.
  std::vector<std::string> labels;
  for (const Process& process : status.processes()) {
    labels.push_back(absl::StrCat(Label("training_job", process.job()), ",",
                                  Label("rank", absl::StrCat(process.rank())), ",",
                                  Label("pid", absl::StrCat(process.trainer().pid()))));
  }
  for (const Metric& metric : kMetrics) {
    Declare(metric.name, metric.help, out);
    for (int index = 0; index < status.processes_size(); ++index) {
      if (const Sample sample = metric.read(status.processes(index))) {
        absl::StrAppendFormat(&out, "tensortap_%s{%s} %.15g\n", metric.name, labels[index],
                              *sample);
      }
    }
  }
  return out;
}

}  // namespace tensortap
