#include "daemon/checks/fragile_calls.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/formats/csv/csv.h"
#include "common/formats/json/real_text.h"
#include "daemon/checks/check_files.h"

namespace tensortap {
namespace {

constexpr char kFileName[] = "free_benchmark.csv";
constexpr std::size_t kMaxBytes = std::size_t{64} << 20;

// Returns whether the result's change is no more than the altered input and rounding would explain.
bool IsExplained(const CheckRow& row) {
  const double origin = row.Number("origin");
  const double nudge = origin > 0 ? row.Number("nudge") / origin : 0;
  return row.Number("change") <
         row.Number("factor") * row.Number("size") * std::max(nudge, row.Number("rounding"));
}

// Returns the text for the column max_rel, or an empty string if the call passes the check.
std::string VerdictText(const CheckRow& row) {
  if (IsExplained(row)) return "";
  if (row.Tensor("product").min < -row.Number("flip")) return "symbol_flipping";
  const double ratio = row.Number("ratio", 1);
  const bool is_biased = std::abs(row.Tensor("bias").mean) > row.Number("bias_limit");
  return ratio > row.Number("threshold", 1) || is_biased ? PythonReal(ratio - 1) : "";
}

std::string ShapeCell(const MeasuredTensor& result) {
  if (result.dtype.starts_with("torch.")) {
    return CsvCell(absl::StrCat("torch.Size(", ShapeText(result), ")"));
  }
  return CsvCell(
      absl::StrCat("(", absl::StrJoin(result.shape, ", "), result.shape.size() == 1 ? ",)" : ")"));
}

}  // namespace

bool FragileCalls::Add(const CheckRow& row) {
  const std::string verdict = VerdictText(row);
  if (verdict.empty()) return true;
  if (lines_.size() > kMaxBytes) return false;
  if (first_call_.empty()) first_call_ = row.Text("call");
  const MeasuredTensor& result = row.Tensor("result");
  absl::StrAppend(&lines_, rank_, ",", CsvCell(row.Text("mode")), ",", CsvCell(row.Text("stage")),
                  ",", step_, ",", CsvCell(row.Text("call")), ",", verdict, ",",
                  CsvCell(result.dtype), ",", ShapeCell(result), ",",
                  row.Number("output", -1) < 0 ? "" : absl::StrCat(row.Integer("output")), "\n");
  return true;
}

absl::Status FragileCalls::Write(const Folder& folder, Notices& notices) {
  if (lines_.size() == written_bytes_) return absl::OkStatus();
  absl::Status status = WriteWholeFile(
      folder, kFileName,
      absl::StrCat(kByteOrderMark,
                   "rank,pert_mode,stage,step,api_name,max_rel,dtype,shape,output_index\n",
                   lines_));
  if (!status.ok()) return status;
  written_bytes_ = lines_.size();
  notices.SayOnce("fragile",
                  absl::StrCat("The first fragile call is ", first_call_, ". See ", folder.path(),
                               "/", kFileName, ", and the same file of later steps."));
  return absl::OkStatus();
}

}  // namespace tensortap
