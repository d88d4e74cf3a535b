#include "tools/analysis/msprobe/table_row.h"

#include <libdeflate.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/formats/dump/reader/checksums.h"
#include "common/formats/json/real_text.h"
#include "tools/analysis/judge/distance.h"
#include "tools/analysis/msprobe/tensor_metrics.h"

namespace tensortap::analysis {
namespace {

using Statistics = std::array<SheetCell, 4>;
using Outcome = TensorMetrics::Outcome;

constexpr const char* kNotApplicable = "N/A";
constexpr const char* kNoPartner = "No bench data matched.";

// Holds the last two cells of a row of Edition::k8.
struct Remarks {
  std::string verdict;
  std::string message;
};

bool IsNumber(const Form& form) { return form.kind == Kind::kInteger || form.kind == Kind::kReal; }

Statistics StatisticsOf(const std::optional<Leaf>& leaf) {
  const auto all = [](const SheetCell& cell) { return Statistics{cell, cell, cell, cell}; };
  if (!leaf) return all(kNotApplicable);
  const Value& value = leaf->dump.ValueAt(leaf->slot);
  const Form& form = leaf->dump.FormAt(leaf->slot);
  if (IsNumber(form)) return all(value.max);
  if (form.kind != Kind::kTensor)
    return all(form.kind == Kind::kOther ? "" : leaf->dump.strings[value.text]);
  const auto when = [&](bool is_known, double number) {
    return !is_known                            ? SheetCell("")
           : form.element == ElementType::kBool ? SheetCell(number != 0 ? "True" : "False")
                                                : SheetCell(number);
  };
  return {when(value.has_max(), value.max), when(value.has_min(), value.min),
          when(value.has(Value::kHasMean), value.mean),
          when(value.has(Value::kHasNorm), value.norm)};
}

std::string ChecksumOf(const Leaf& leaf) {
  const Value& value = leaf.dump.ValueAt(leaf.slot);
  if (leaf.dump.IsTensorAt(leaf.slot))
    return value.has(Value::kHasChecksum) ? absl::StrFormat("%08x", value.checksum) : "";
  if (leaf.dump.FormAt(leaf.slot).kind == Kind::kNull) return kNotApplicable;
  const std::string& text = leaf.dump.strings[value.text];
  return absl::StrFormat("%08x", libdeflate_crc32(0, text.data(), text.size()));
}

std::string RequiresGradOf(const std::optional<Leaf>& leaf) {
  const std::optional<bool> flag = leaf ? leaf->dump.slots[leaf->slot].requires_grad : std::nullopt;
  return !flag ? kNotApplicable : *flag ? "True" : "False";
}

// If the tensors match only by the raw bfloat16 checksum, both columns show that checksum.
void AddChecksums(TableRow& row) {
  const Leaf& tested = row.tested;
  std::string ours = ChecksumOf(tested);
  if (!row.trusted) {
    row.cells.insert(row.cells.end(), {ours, kNotApplicable});
    return;
  }
  const Leaf& trusted = *row.trusted;
  std::string theirs = ChecksumOf(trusted);
  const ChecksumMatch match = MatchChecksums(tested.dump, tested.slot, trusted.dump, trusted.slot);
  if (match == ChecksumMatch::kSame && tested.dump.is_ours) ours = theirs;
  if (match == ChecksumMatch::kSame) theirs = ours;
  if (match != ChecksumMatch::kIncomparable ||
      DistanceBetween(trusted.dump, trusted.slot, tested.dump, tested.slot, false).error() != 0) {
    row.has_same_checksum = ours == theirs;
  }
  row.cells.insert(row.cells.end(), {ours, theirs});
}

Remarks AddDifferencesOf8(const Statistics& tested, const Statistics& trusted, TableRow& row) {
  Statistics relative;
  bool warns = false;
  for (std::size_t i = 0; i < tested.size(); ++i) {
    const double* const n = std::get_if<double>(&tested[i]);
    const double* const b = std::get_if<double>(&trusted[i]);
    if (n == nullptr || b == nullptr) {
      row.cells.emplace_back(relative[i] = kNotApplicable);
      continue;
    }
    const double difference = *n - *b;
    row.cells.emplace_back(difference);
    const double percent = std::abs(difference / *b * 100);
    relative[i] = std::isnan(difference) ? "Nan"
                  : *b == 0              ? kNotApplicable
                                         : PythonReal(percent) + "%";
    // Unlike msprobe, this also warns of a NaN or an Inf that only one run has.
    warns |= std::abs(difference) / (std::abs(std::max(*n, *b)) + 1e-10) > 0.5 ||
             std::isfinite(*n) != std::isfinite(*b);
    if (i > 0) continue;
    row.difference = std::abs(difference);
    row.share_of_max = std::abs(difference) / std::max(*b, 0x1p-52);
  }
  row.cells.insert(row.cells.end(), relative.begin(), relative.end());
  if (!row.trusted) return {kNotApplicable, kNoPartner};
  return warns ? Remarks{"Warning", "A statistic differs by over half."} : Remarks{};
}

// Returns the difference of two statistics, and their relative difference.
std::pair<SheetCell, SheetCell> DifferenceOf26(const SheetCell& tested, const SheetCell& trusted) {
  const double* const n = std::get_if<double>(&tested);
  const double* const b = std::get_if<double>(&trusted);
  if (tested == SheetCell("") || trusted == SheetCell("")) return {kNotApplicable, kNotApplicable};
  if (tested == trusted) return {"0", "0"};
  if (n == nullptr || b == nullptr) return {"Diff", "Diff"};
  if (std::isnan(*n) && std::isnan(*b)) return {"0", "0"};
  const double difference = *n - *b;
  if (!std::isfinite(difference)) return {difference, difference};
  if (*b == 0) return {difference, "inf"};
  return {difference, PythonReal(std::abs(difference / *b * 100)) + "%"};
}

void AddDifferencesOf26(const Statistics& tested, const Statistics& trusted, TableRow& row) {
  Statistics relative;
  for (std::size_t i = 0; i < tested.size(); ++i) {
    std::tie(row.cells.emplace_back(), relative[i]) =
        DifferenceOf26(tested[i], row.trusted ? trusted[i] : SheetCell(""));
  }
  row.cells.insert(row.cells.end(), relative.begin(), relative.end());
  const double* const n = std::get_if<double>(&tested.back());
  const double* const b = std::get_if<double>(&trusted.back());
  if (n != nullptr && b != nullptr && *b != 0 && std::isfinite(*n - *b)) {
    row.norm_error = std::abs((*n - *b) / *b);
  }
}

TensorMetrics Measure(const Leaf& tested, const Leaf& trusted, Edition edition) {
  // msprobe 26 computes relative errors in float32, unless a tensor's dtype needs float64.
  const auto fits_float32 = [](const Leaf& leaf) {
    return EpsilonOf(leaf.dump.FormAt(leaf.slot).element) >= 0x1p-24;
  };
  const bool uses_float32 =
      edition == Edition::k26 && fits_float32(tested) && fits_float32(trusted);
  if (!tested.dump.FileAt(tested.slot).empty() && !trusted.dump.FileAt(trusted.slot).empty()) {
    return MeasureFiles(tested.dump.PathOfFileAt(tested.slot),
                        trusted.dump.PathOfFileAt(trusted.slot), uses_float32 ? 0x1p-23 : 0x1p-52);
  }
  return {.outcome = Outcome::kUnreadable, .problem = "There is no tensor file."};
}

// Appends the six metrics, and returns the text for "Accuracy Reached or Not".
std::string AddMetrics(const TensorMetrics& metrics, TableRow& row) {
  switch (metrics.outcome) {
    case Outcome::kUnreadable:
      row.cells.insert(row.cells.end(), 6, "unsupported");
      return "None";
    case Outcome::kShapesDiffer:
      row.cells.insert(row.cells.end(), 6, "shape unmatched");
      return "Unmatched";
    case Outcome::kNonFinitesDiffer:
      row.cells.insert(row.cells.end(), 6, kNotApplicable);
      return "No";
    case Outcome::kMeasured:
      break;
  }
  const auto unless_single = [&](double number) {
    return metrics.elements == 1 ? SheetCell("unsupported") : SheetCell(number);
  };
  row.cells.insert(row.cells.end(), {unless_single(metrics.cosine), unless_single(metrics.distance),
                                     metrics.largest_error, metrics.largest_relative_error,
                                     unless_single(metrics.within_one_thousandth),
                                     unless_single(metrics.within_five_thousandths)});
  row.difference = metrics.largest_error;
  if (metrics.elements == 1) return "None";
  row.cosine = metrics.cosine;
  row.within_one_thousandth = metrics.within_one_thousandth;
  const bool fails = (metrics.cosine < 0.99 && metrics.largest_error > 0.001) ||
                     metrics.cosine < 0.9 || metrics.largest_error > 1;
  return fails ? "No" : "Yes";
}

Remarks AddTensorMetrics(Edition edition, TableRow& row) {
  const TensorMetrics metrics =
      row.trusted ? Measure(row.tested, *row.trusted, edition)
                  : TensorMetrics{.outcome = Outcome::kUnreadable, .problem = kNoPartner};
  return {AddMetrics(metrics, row), metrics.outcome == Outcome::kNonFinitesDiffer
                                        ? "NaN or Inf is at different positions."
                                        : metrics.problem};
}

}  // namespace

std::vector<SheetCell> TitlesOf(TableMode mode, Edition edition) {
  constexpr std::string_view kStatistics =
      "NPU max,NPU min,NPU mean,NPU l2norm,Bench max,Bench min,Bench mean,Bench l2norm,";
  std::string titles =
      "NPU Name,Bench Name,NPU Dtype,Bench Dtype,NPU Tensor Shape,Bench Tensor Shape,";
  if (edition == Edition::k26) titles += "NPU Requires_grad,Bench Requires_grad,";
  std::string_view last = "Result,Err_message";
  if (mode == TableMode::kChecksums) {
    titles += "NPU MD5,BENCH MD5,";
    last = "Result";
  } else if (mode == TableMode::kStatistics) {
    absl::StrAppend(&titles,
                    "Max diff,Min diff,Mean diff,L2norm "
                    "diff,MaxRelativeErr,MinRelativeErr,MeanRelativeErr,NormRelativeErr,",
                    kStatistics);
  } else {
    absl::StrAppend(&titles,
                    "Cosine,EucDist,MaxAbsErr,MaxRelativeErr,One Thousandth Err Ratio,Five "
                    "Thousandths Err Ratio,",
                    kStatistics);
    last = "Accuracy Reached or Not,Err_message";
  }
  titles += edition == Edition::k26 ? "Requires_grad Consistent,Result,Err_message" : last;
  std::vector<SheetCell> cells;
  for (const std::string_view title : absl::StrSplit(titles, ','))
    cells.emplace_back(std::string(title));
  return cells;
}

std::string Leaf::Name() const {
  if (const std::string_view file = dump.FileAt(slot); !file.empty())
    return std::string(file.substr(0, file.rfind('.')));
  return dump.PathAt(slot).empty() ? dump.NameOf(call)
                                   : absl::StrCat(dump.NameOf(call), ".", dump.PathAt(slot));
}

std::string Leaf::Dtype() const {
  const Form& form = dump.FormAt(slot);
  switch (form.kind) {
    case Kind::kTensor:
      return form.dtype;
    case Kind::kNull:
      return "None";
    case Kind::kBool:
      return "<class 'bool'>";
    case Kind::kInteger:
      return "<class 'int'>";
    case Kind::kReal:
      return "<class 'float'>";
    case Kind::kText:
      return "<class 'str'>";
    default:
      return form.type;
  }
}

std::string Leaf::Shape() const {
  const Form& form = dump.FormAt(slot);
  if (form.kind == Kind::kNull) return "None";
  if (form.type == "slice") return "(3,)";
  return form.kind == Kind::kOther ? dump.strings[dump.ValueAt(slot).text] : form.ShapeText();
}

TableRow MakeRow(TableMode mode, Edition edition, const Leaf& tested,
                 const std::optional<Leaf>& trusted) {
  TableRow row{.tested = tested,
               .trusted = trusted,
               .is_output = tested.dump.IsOutputAt(tested.slot) &&
                            tested.dump.calls[tested.call].phase != Phase::kParameterGradients};
  row.cells.reserve(29);
  for (const auto text_of : {&Leaf::Name, &Leaf::Dtype, &Leaf::Shape}) {
    row.cells.emplace_back((tested.*text_of)());
    row.cells.emplace_back(trusted ? (*trusted.*text_of)() : kNotApplicable);
  }
  if (edition == Edition::k26) {
    std::ranges::replace(row.cells, SheetCell("None"), SheetCell(kNotApplicable));
    row.cells.insert(row.cells.end(), {RequiresGradOf(tested), RequiresGradOf(trusted)});
  }
  if (mode == TableMode::kChecksums) {
    AddChecksums(row);
    if (edition == Edition::k8) {
      row.cells.emplace_back(!row.has_same_checksum   ? kNotApplicable
                             : *row.has_same_checksum ? "pass"
                                                      : "Different");
    }
    return row;
  }
  row.is_non_finite = !tested.dump.ValueAt(tested.slot).is_finite();
  const Statistics ours = StatisticsOf(tested);
  const Statistics theirs = StatisticsOf(trusted);
  Remarks remarks;
  if (mode == TableMode::kTensors) {
    remarks = AddTensorMetrics(edition, row);
  } else if (edition == Edition::k8) {
    remarks = AddDifferencesOf8(ours, theirs, row);
  } else {
    AddDifferencesOf26(ours, theirs, row);
  }
  row.cells.insert(row.cells.end(), ours.begin(), ours.end());
  row.cells.insert(row.cells.end(), theirs.begin(), theirs.end());
  if (edition == Edition::k8) row.cells.insert(row.cells.end(), {remarks.verdict, remarks.message});
  return row;
}

}  // namespace tensortap::analysis
