#include "tools/analysis/show/state_listing.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/flow/place.h"

namespace tensortap::analysis {
namespace {

std::optional<double> NormAt(const Dump& dump, Id slot) {
  if (slot == kNone || !dump.ValueAt(slot).has(Value::kHasNorm)) return std::nullopt;
  return std::abs(dump.ValueAt(slot).norm);
}

Cell CellOf(std::optional<double> number) { return number ? Cell(*number) : Cell(); }

// An estimate is shown with two digits, so that nobody takes it for a measurement.
Cell CellOfEstimate(std::optional<double> number) {
  double rounded = 0;
  return number && absl::SimpleAtod(absl::StrFormat("%.2g", *number), &rounded) ? Cell(rounded)
                                                                                : Cell();
}

Cell TotalNorm(const Dump& dump, const TrainingState& state, Id ParameterState::* part) {
  std::optional<double> squares;
  for (const ParameterState& parameter : state.parameters()) {
    std::optional<double> norm = NormAt(dump, parameter.*part);
    // A weight that is not finite has no update in the dump.
    if (!norm && part == &ParameterState::update && parameter.new_weight != kNone &&
        dump.IsNonFiniteAt(parameter.new_weight))
      norm = NAN;
    if (norm) squares = squares.value_or(0) + (*norm * *norm);
  }
  return squares ? Cell(std::sqrt(*squares)) : Cell();
}

// Returns a text such as "exp_avg 0.02, exp_avg_sq 3e-05", with each tensor's norm.
Cell DescribeOptimizerState(const Dump& dump, const ParameterState& parameter) {
  std::vector<std::string> parts;
  for (const Id slot : parameter.state) {
    const std::optional<double> norm = NormAt(dump, slot);
    parts.push_back(absl::StrCat(absl::StripPrefix(dump.PathAt(slot), "state."),
                                 norm ? absl::StrFormat(" %.4g", *norm) : ""));
  }
  return TextOrNothing(absl::StrJoin(parts, ", "));
}

Cell NonFinitePartsOf(const Dump& dump, Id entry) {
  std::vector<std::string_view> parts;
  for (const Id slot : dump.SlotsOf(entry)) {
    if (dump.IsNonFiniteAt(slot)) parts.push_back(dump.PathAt(slot));
  }
  return TextOrNothing(absl::StrJoin(parts, ", "));
}

Cell ChecksumOf(const Dump& dump, const ParameterState& parameter) {
  const auto found = dump.weight_checksums.find(parameter.new_weight != kNone ? parameter.new_weight
                                                                              : parameter.weight);
  return found == dump.weight_checksums.end() ? Cell() : absl::StrFormat("%016x", found->second);
}

void ListParameters(const Dump& dump, const RowFilter& filter, const RowSink& sink) {
  const TrainingState state(dump);
  for (const ParameterState& parameter : state.parameters()) {
    const auto fits = [&](Id slot) { return filter.Fits(dump, parameter.entry, slot); };
    if (parameter.weight == kNone || !filter.FitsName(std::string(parameter.name)) ||
        std::ranges::none_of(dump.SlotsOf(parameter.entry), fits))
      continue;
    const std::optional<double> weight = NormAt(dump, parameter.weight);
    const std::optional<double> update = NormAt(dump, parameter.update);
    const Id rate = state.FindSetting(parameter, "lr");
    const Form& form = dump.FormAt(parameter.weight);
    if (!sink({dump.step, dump.rank, std::string(parameter.name),
               std::string(absl::StripPrefix(form.dtype, "torch.")), form.ShapeText(),
               CellOf(weight), CellOf(NormAt(dump, parameter.gradient)), CellOfEstimate(update),
               update && weight > 0 ? CellOfEstimate(*update / *weight) : Cell(),
               rate == kNone ? Cell() : dump.ValueAt(rate).max,
               DescribeOptimizerState(dump, parameter), NonFinitePartsOf(dump, parameter.entry),
               ChecksumOf(dump, parameter)}))
      return;
  }
}

// Returns "betas" for a plain value at "betas.1", and otherwise an empty text.
std::string_view ListAround(const Dump& dump, Id slot) {
  const std::string_view path = dump.PathAt(slot);
  const std::size_t dot = path.rfind('.');
  const bool is_item = dot != std::string_view::npos && !dump.IsTensorAt(slot) &&
                       !path.starts_with("args.") && !path.starts_with("output.") &&
                       std::ranges::all_of(path.substr(dot + 1), absl::ascii_isdigit);
  return is_item ? path.substr(0, dot) : std::string_view();
}

// Returns false if the sink wants no more rows. A list of plain values gets one row.
bool ListEntry(const Dump& dump, Id entry, const RowFilter& filter, const RowSink& sink) {
  const Call& record = dump.calls[entry];
  const std::string name = dump.NameOf(entry);
  const Id end = record.first_slot + record.slot_count;
  for (Id slot = record.first_slot; slot < end;) {
    const Id first = slot;
    const std::string_view list = ListAround(dump, first);
    std::vector<std::string> items;
    do {
      items.push_back(DescribeValue(dump, slot++));
    } while (!list.empty() && slot < end && ListAround(dump, slot) == list);
    const std::string key(list.empty() ? dump.PathAt(first) : list);
    if ((!filter.FitsName(name) && !filter.FitsName(key)) ||
        (filter.has_conditions() && !filter.Fits(dump, entry, first)))
      continue;
    if (!sink({dump.step, dump.rank, name, MicroBatchOf(record), TextOrNothing(NameOf(record.mode)),
               key,
               list.empty() ? items.front() : absl::StrCat("[", absl::StrJoin(items, ", "), "]")}))
      return false;
  }
  return true;
}

void ListEntries(const Dump& dump, const RowFilter& filter, const RowSink& sink) {
  for (const auto [entry, is_end] : dump.events) {
    if (is_end && dump.calls[entry].is_state() &&
        EntryKindOf(dump, entry) != EntryKind::kParameter && !ListEntry(dump, entry, filter, sink))
      return;
  }
}

}  // namespace

StateSummary SummariseState(const Dump& dump) {
  const TrainingState state(dump);
  std::optional<double> loss;
  for (const Id entry : state.losses()) {
    const Id slot = dump.FindSlot(entry, "value");
    if (slot != kNone && dump.ValueAt(slot).has_max() && dump.FormAt(slot).elements == 1)
      loss = loss.value_or(0) + dump.ValueAt(slot).max;
  }
  const std::int64_t skipped = std::ranges::count_if(state.steps(), &OptimizerStep::is_skipped);
  return {.loss = CellOf(loss),
          .gradient_norm = TotalNorm(dump, state, &ParameterState::gradient),
          .update_norm = TotalNorm(dump, state, &ParameterState::update),
          .skipped = skipped == 0 ? Cell() : Cell(skipped)};
}

Listing ParameterListing() {
  return {{"step", "rank", "name", "dtype", "shape", "weight_norm", "gradient_norm", "update_norm",
           "update_ratio", "lr", "state_norms", "nonfinite", "checksum"},
          ListParameters,
          {"lr", "state_norms", "nonfinite"}};
}

Listing StateListing() {
  return {{"step", "rank", "name", "micro_batch", "mode", "key", "value"},
          ListEntries,
          {"micro_batch", "mode"}};
}

}  // namespace tensortap::analysis
