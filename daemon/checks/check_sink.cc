#include "daemon/checks/check_sink.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/formats/csv/csv.h"
#include "daemon/checks/check_files.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxRowsInStep = 500'000;
constexpr std::size_t kMaxGapKinds = 100;
constexpr std::size_t kMaxGapBytes = 1000;
constexpr std::size_t kMaxUnwrittenGapBytes = std::size_t{1} << 20;

}  // namespace

void CheckSink::BeginStep(const Step& step) {
  step_ = step;
  rows_ = 0;
  Begin();
}

void CheckSink::Add(const CheckRow& row) {
  if (++rows_ > kMaxRowsInStep) {
    AddGap("The step has more than 500,000 rows, so its later rows are left out.");
    return;
  }
  if (row.has_lost_statistics()) {
    AddGap("A device did not deliver some tensors' statistics, so they are written as nan.");
  }
  Take(row);
}

void CheckSink::AddGap(std::string_view sentence) {
  const std::string key(sentence.substr(0, kMaxGapBytes));
  if (gaps_.size() < kMaxGapKinds || gaps_.contains(key)) ++gaps_[key];
}

CheckSink::Outcome CheckSink::EndStep() {
  Outcome outcome;
  Write(outcome);
  if (outcome.written.ok() && has_room() && !gaps_.empty()) {
    const std::string_view reason = absl::StripSuffix(gaps_.begin()->first, ".");
    context_.notices.SayOnce(
        "gaps",
        absl::StrCat("Step ", step_.number, " is incomplete: ", reason,
                     ". The file missing.csv in the output folder lists every incomplete step."));
  }
  if (!outcome.written.ok())
    AddGap(absl::StrCat("Writing the step's files failed: ", outcome.written.message(), "."));
  outcome.summary.set_step(step_.number);
  outcome.summary.set_complete(gaps_.empty());
  for (const auto& [sentence, count] : std::exchange(gaps_, {})) {
    if (unwritten_gaps_.size() > kMaxUnwrittenGapBytes) break;
    absl::StrAppend(&unwritten_gaps_, step_.number, ",", count, ",", CsvCell(sentence), "\n");
  }
  if (!unwritten_gaps_.empty() && room_ != Room::kNone && folder_.ok() &&
      AppendLines(*folder_, "missing.csv", "step,count,reason\n", unwritten_gaps_,
                  step_.is_inherited)
          .ok()) {
    unwritten_gaps_.clear();
  }
  outcome.are_gaps_written = unwritten_gaps_.empty();
  return outcome;
}

void CheckSink::Summarise(const MeasuredTensor& tensor, bool is_gradient,
                          v1::StepSummary& summary) {
  summary.set_records(summary.records() + 1);
  if (tensor.nans > 0) {
    summary.set_nan_records(summary.nan_records() + 1);
  } else if (std::isinf(tensor.norm)) {
    summary.set_inf_records(summary.inf_records() + 1);
  } else if (is_gradient && tensor.has_statistics) {
    summary.set_gradient_norm(std::hypot(summary.gradient_norm(), tensor.norm));
  }
}

}  // namespace tensortap
