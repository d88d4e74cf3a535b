#include "daemon/checks/alerts.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/formats/json/json_text.h"
#include "daemon/checks/check_files.h"

namespace tensortap {
namespace {

using Monitor = v1::MonitorSettings;

constexpr double kLeastWeight = 0.01;
constexpr std::size_t kMaxHistories = 4'000'000;
constexpr std::size_t kMaxAnomalyBytes = std::size_t{8} << 20;
constexpr char kAnomalyFile[] = "anomaly.json";
constexpr std::string_view kEnd = "\n}\n";

absl::StatusOr<Folder> AnomalyFolder(const Folder& root, std::int32_t rank) {
  const absl::StatusOr<Folder> all = root.OpenOrMakeFolder("anomaly_detected");
  return all.ok() ? all->OpenOrMakeFolder(absl::StrCat("rank", rank)) : all.status();
}

double ThresholdOf(const Monitor::Rule& rule) {
  return rule.has_threshold() ? rule.threshold() : std::numeric_limits<double>::infinity();
}

std::string Entry(const Alert& alert, const AlertPlace& place) {
  const MonitorRow& row = *alert.row;
  return absl::StrFormat(
      R"( %s: {"rank": %d, "step": %d, "micro_step": %d, "pp_stage": %d, "vpp_stage": %d, )"
      R"("call_id": %d, "tag_name": %s, "message": %s, "group_mates": [%s]})",
      Quoted(absl::StrCat(row.tag, "_step_", place.step, "_call_", row.call_id)), place.rank,
      place.step, row.micro_step.value_or(0), place.pipeline_stage, row.chunk, row.call_id,
      Quoted(row.tag), Quoted(alert.Sentence(place.step)), absl::StrJoin(place.group_mates, ", "));
}

}  // namespace

std::string Alert::Clause(std::int64_t step) const {
  return absl::StrCat(Monitor::Rule::Name_Name(rule), " on the ", Monitor::Op_Name(op), " of ",
                      row->tag, " at step ", step);
}

std::string Alert::Sentence(std::int64_t step) const {
  return absl::StrCat(Clause(step), ": it is ", value,
                      history == 0 ? "" : absl::StrCat(", and has averaged ", history), ".");
}

void AlertRules::Scan(const MonitorRow& row, const std::vector<MonitorOp>& ops,
                      std::vector<Alert>& alerts) {
  if (settings_.rules().empty()) return;
  if (histories_.size() > kMaxHistories) histories_.clear();
  bool has_fired = false;
  for (const MonitorOp op : ops) {
    if (!row.has_value(op)) continue;
    const double value = row.Value(op);
    const double size = std::abs(value);
    auto& [history, count] = histories_[absl::StrCat(row.tag, "/", Monitor::Op_Name(op))];
    const bool has_nan = std::isnan(value) || (op == Monitor::nans && value > 0);
    const bool is_turbulent_op = (op == Monitor::norm || op == Monitor::mean) && history != 0;
    for (const Monitor::Rule& rule : settings_.rules()) {
      const double threshold = ThresholdOf(rule);
      const bool fires = rule.rule_name() == Monitor::Rule::AnomalyNan
                             ? has_nan || size > threshold
                             : is_turbulent_op && size > history * (1 + threshold);
      if (!fires || std::exchange(has_fired, true)) continue;
      alerts.push_back(
          {.row = &row, .rule = rule.rule_name(), .op = op, .value = value, .history = history});
    }
    if (std::isfinite(size) && (size != 0 || count != 0)) {
      // The first values get a plain mean. An exponential mean would lag behind a value that grows
      // from zero, as Adam's moments do, and would raise false alerts.
      history += std::max(1 / ++count, kLeastWeight) * (size - history);
    }
  }
}

absl::Status ClearAnomalyFile(const Folder& root, std::int32_t rank) {
  const absl::StatusOr<Folder> folder = AnomalyFolder(root, rank);
  return folder.ok() ? WriteWholeFile(*folder, kAnomalyFile, absl::StrCat("{", kEnd))
                     : folder.status();
}

absl::Status AddToAnomalyFile(const Folder& root, const AlertPlace& place,
                              const std::vector<Alert>& alerts) {
  const absl::StatusOr<Folder> folder = AnomalyFolder(root, place.rank);
  if (!folder.ok()) return folder.status();
  std::string text = ReadTail(*folder, kAnomalyFile, kMaxAnomalyBytes);
  if (text.size() == kMaxAnomalyBytes)
    return absl::OutOfRangeError("the file has reached its limit of 8 MiB");
  const bool is_ours = text.starts_with('{') && text.ends_with(kEnd);
  text = is_ours ? text.substr(0, text.size() - kEnd.size()) : "{";
  for (const Alert& alert : alerts) {
    absl::StrAppend(&text, text.size() == 1 ? "\n" : ",\n", Entry(alert, place));
  }
  return WriteWholeFile(*folder, kAnomalyFile, absl::StrCat(text, kEnd));
}

}  // namespace tensortap
