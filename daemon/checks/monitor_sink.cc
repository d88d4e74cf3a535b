#include "daemon/checks/monitor_sink.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/user_text.h"
#include "common/formats/csv/csv.h"
#include "common/formats/json/real_text.h"
#include "daemon/checks/check_files.h"

namespace tensortap {
namespace {

using Monitor = v1::MonitorSettings;

constexpr std::size_t kMaxStackBytes = std::size_t{64} << 20;
// The user is told of this many steps with alerts, and then only of the 16th, the 32nd and so on.
constexpr std::uint64_t kStepsAnnounced = 8;

// Rounds to `digits` decimal places. A value below 1 keeps `digits` significant figures instead,
// because values such as Adam's second moments would otherwise round to zero.
std::string Rounded(double value, int digits) {
  if (!std::isfinite(value)) return PythonReal(value);
  const std::string text = std::abs(value) >= 1 ? absl::StrFormat("%.*f", digits, value)
                                                : absl::StrFormat("%.*e", digits - 1, value);
  return PythonReal(absl::SimpleAtod(text, &value) ? value : MeasuredTensor::kNone);
}

}  // namespace

// The settings may have come over the network, so their numbers are forced into range.
MonitorSink::MonitorSink(Context context, const Monitor& settings)
    : CheckSink(std::move(context)),
      settings_(settings),
      digits_(static_cast<int>(std::clamp<std::int64_t>(settings.ndigits(), 1, 20))),
      steps_per_file_(std::clamp<std::int64_t>(settings.step_count_per_record(), 1, 1'000'000)),
      rules_(settings.alert()) {
  for (const int op : settings.ops()) {
    if (Monitor::Op_IsValid(op)) ops_.push_back(static_cast<MonitorOp>(op));
  }
}

void MonitorSink::Take(const CheckRow& row) {
  const std::string_view kind = row.Text("kind");
  if (kind == "begin") {
    Open(row);
  } else if (kind == "overflow") {
    gathered_.has_overflowed = row.Number("found") != 0;
  } else if (kind == "histogram") {
    events_.AddHistogram(MonitorRow(row, rank(), 0).tag, -1, 1, row.Numbers("counts"));
  } else if (kind == "stack" && gathered_.stacks.size() < kMaxStackBytes) {
    absl::StrAppend(&gathered_.stacks, CsvCell(row.Text("name")), ",", CsvCell(row.Text("text")),
                    "\n");
  } else if (kind == "structure") {
    gathered_.structure = row.Text("text");
  } else if (IsPlainName(kind) && kind != "stack") {
    AddRow(row);
  }
}

void MonitorSink::Open(const CheckRow& row) {
  place_.pipeline_stage = row.Integer("pp_stage");
  place_.group_mates = row.Numbers("group_mates");
  const std::string name(row.Text("folder"));
  if (!IsPlainName(name)) return;
  const Folder& root = context().root.folder();
  // If the folder exists, this run was reconfigured or resumed, so its earlier alerts are kept.
  if (settings_.alert().dump() && !root.Has(name))
    gathered_.opened = ClearAnomalyFile(root, rank());
  folder() = root.OpenOrMakeFolder(name);
}

void MonitorSink::AddRow(const CheckRow& row) {
  std::vector<MonitorRow>& rows = gathered_.rows;
  MonitorRow added(row, rank(), std::ssize(rows));
  const auto [place, is_new] = gathered_.places.try_emplace(added.tag, rows.size());
  if (is_new) {
    rows.push_back(std::move(added));
  } else if (row.Number("merges") != 0) {
    rows[place->second].Merge(added);
  } else {  // A row is repeated if a loss scaler skipped the optimizer and the step is tried again.
    added.call_id = rows[place->second].call_id;
    rows[place->second] = std::move(added);
  }
}

void MonitorSink::Write(Outcome& outcome) {
  const Gathered gathered = std::exchange(gathered_, {});
  for (const MonitorRow& row : gathered.rows) {
    Summarise(row.tensor, row.kind == "grad_reduced", outcome.summary);
  }
  RaiseAlerts(gathered, outcome);
  absl::Status& written = outcome.written;
  written.Update(gathered.opened);
  written.Update(folder().status());
  if (!folder().ok() || !has_room()) return;
  if (settings_.format() == Monitor::csv) written.Update(WriteTables(gathered.rows));
  if (settings_.format() == Monitor::tensorboard) written.Update(WriteEvents(gathered.rows));
  if (!gathered.stacks.empty()) {
    written.Update(
        WriteWholeFile(*folder(), "stack_info.csv", "module_name,stack_info\n" + gathered.stacks));
  }
  if (!gathered.structure.empty()) {
    written.Update(
        WriteWholeFile(context().root.folder(), "module_struct.json", gathered.structure));
  }
}

std::string MonitorSink::Line(const MonitorRow& row) const {
  std::string line = absl::StrCat(row.chunk, ",", CsvCell(row.name), ",", step().number);
  if (row.micro_step) absl::StrAppend(&line, ",", *row.micro_step);
  for (const MonitorOp op : ops_) {
    line += ',';
    if (op == Monitor::shape || op == Monitor::dtype) {
      line += CsvCell(op == Monitor::shape ? ShapeText(row.tensor) : row.tensor.dtype);
    } else if (op == Monitor::nans && row.has_value(op)) {
      absl::StrAppendFormat(&line, "%.0f", row.tensor.nans);
    } else {
      line += Rounded(row.Value(op), digits_);
    }
  }
  return line + '\n';
}

absl::Status MonitorSink::WriteTables(const std::vector<MonitorRow>& rows) {
  std::map<std::string_view, std::pair<const MonitorRow*, std::string>> tables;
  for (const MonitorRow& row : rows) {
    tables.try_emplace(row.kind, &row, "").first->second.second += Line(row);
  }
  const std::int64_t first = step().number / steps_per_file_ * steps_per_file_;
  const std::uint64_t last = static_cast<std::uint64_t>(first) + steps_per_file_ - 1;
  absl::Status status;
  for (const auto& [kind, table] : tables) {
    std::string header = absl::StrCat(kByteOrderMark, "vpp_stage,name,step",
                                      table.first->micro_step ? ",micro_step" : "");
    for (const MonitorOp op : ops_) absl::StrAppend(&header, ",", Monitor::Op_Name(op));
    header += '\n';
    status.Update(AppendLines(*folder(), absl::StrCat(kind, "_", first, "-", last, ".csv"), header,
                              table.second, step().is_inherited));
  }
  return status;
}

absl::Status MonitorSink::WriteEvents(const std::vector<MonitorRow>& rows) {
  for (const MonitorRow& row : rows) {
    for (const MonitorOp op : ops_) {
      if (row.has_value(op))
        events_.AddScalar(absl::StrCat(row.tag, "_", Monitor::Op_Name(op)), row.Value(op));
    }
  }
  return events_.WriteStep(*folder(), step().number);
}

void MonitorSink::RaiseAlerts(const Gathered& gathered, Outcome& outcome) {
  std::vector<Alert> alerts;
  for (const MonitorRow& row : gathered.rows) {
    const bool is_of_gradients = row.is_gradient() || row.kind == "other";
    if (!gathered.has_overflowed || !is_of_gradients) rules_.Scan(row, ops_, alerts);
  }
  const bool is_first_in_a_row = !std::exchange(had_alerts_, !alerts.empty());
  if (alerts.empty()) return;

  const std::string sentence = alerts.front().Sentence(step().number);
  status_.set_count(status_.count() + alerts.size());
  if (status_.first().empty()) status_.set_first(sentence);
  status_.set_latest(sentence);
  ++steps_with_alerts_;
  if (steps_with_alerts_ <= kStepsAnnounced || std::has_single_bit(steps_with_alerts_)) {
    context().notices.Say(absl::StrCat(
        "Alert: ", sentence,
        alerts.size() == 1
            ? ""
            : absl::StrCat(" That step raised ", Counted(alerts.size() - 1, "more alert"), ".")));
  }
  if (settings_.alert().flight() && is_first_in_a_row) {
    outcome.alarm = absl::StrCat("the monitor raised ", alerts.front().Clause(step().number));
  }
  if (!settings_.alert().dump() || !has_room()) return;
  place_.rank = rank();
  place_.step = step().number;
  const absl::Status status = AddToAnomalyFile(context().root.folder(), place_, alerts);
  if (absl::IsOutOfRange(status)) {
    AddGap(
        absl::StrCat("The step's alerts are not in anomaly.json, because ", status.message(), "."));
  } else {
    outcome.written.Update(status);
  }
}

}  // namespace tensortap
