#include "tools/analysis/judge/results.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/judge/distance.h"
#include "tools/analysis/judge/masks.h"

namespace tensortap::analysis {
namespace {

// Adds up the distances of several tensors, as if they were one.
class ErrorSum {
 public:
  void Add(const Alignment& alignment, SlotPair pair) {
    if (!alignment.AreTensors(pair)) return;
    const Dump& good = alignment.good.dump;
    const Distance each = DistanceBetween(good, pair.good, alignment.bad.dump, pair.bad, true);
    if (each.kind == Distance::Kind::kUnknown || EpsilonOf(good.FormAt(pair.good).element) == 0 ||
        IsMaskLike(good.ValueAt(pair.good)))
      return;
    is_empty_ = false;
    is_total_ |= each.kind != Distance::Kind::kNumbers;
    distance_ = std::hypot(distance_, each.relative * each.norm);
    norm_ = std::hypot(norm_, each.norm);
  }

  [[nodiscard]] std::optional<double> error() const {
    if (is_empty_) return std::nullopt;
    return std::max(norm_ > 0 ? distance_ / norm_ : 0, is_total_ ? 1.0 : 0.0);
  }

 private:
  double distance_ = 0;
  double norm_ = 0;
  bool is_empty_ = true;
  bool is_total_ = false;
};

bool IsNumbered(std::string_view path) {
  const std::string_view last = path.substr(path.rfind('.') + 1);
  return !last.empty() && std::ranges::all_of(last, absl::ascii_isdigit);
}

// Returns the error of the call's first input or output that holds real numbers.
std::optional<double> FirstError(const Alignment& alignment, const std::vector<SlotPair>& pairs,
                                 Role role) {
  for (const SlotPair pair : pairs) {
    ErrorSum sum;
    if (pair.bad != kNone && alignment.bad.dump.slots[pair.bad].role == role)
      sum.Add(alignment, pair);
    if (sum.error()) return sum.error();
  }
  return std::nullopt;
}

}  // namespace

void ResultErrors::Include(const ResultErrors& other) {
  for (const auto kind : {&ResultErrors::last_result, &ResultErrors::outputs, &ResultErrors::loss,
                          &ResultErrors::gradients, &ResultErrors::updates, &ResultErrors::weights})
    this->*kind = std::max(this->*kind, other.*kind);
}

Edge LastResultOf(const Side& side) {
  const Dump& dump = side.dump;
  Edge last = {kNone, kNone};
  for (const auto [call, is_end] : std::views::reverse(dump.events)) {
    const Call& record = dump.calls[call];
    if (record.is_gradient() || EntryKindOf(dump, call) == EntryKind::kLoss) return {kNone, kNone};
    if (last.call != kNone || !is_end || record.phase != Phase::kForward || !side.IsShared(call) ||
        side.flow.IsInOptimizer(call) || side.flow.OperatorAt(call).is_collective)
      continue;
    for (const Id slot : dump.SlotsOf(call)) {
      if (last.call == kNone && dump.IsOutputAt(slot) && dump.IsTensorAt(slot) &&
          dump.IsMeasuredAt(slot) && !dump.slots[slot].is_unwritten)
        last = {call, slot};
    }
  }
  return last;
}

ResultErrors MeasureResults(const Alignment& alignment) {
  const Dump& bad = alignment.bad.dump;
  ErrorSum outputs;
  ErrorSum loss;
  absl::flat_hash_map<std::string_view, ErrorSum> parameters;  // The key is the slot's path.
  ErrorSum computed_gradients;
  std::vector<SlotPair> pairs;
  for (Id call = 0; call < bad.record_count; ++call) {
    const EntryKind kind = EntryKindOf(bad, call);
    const bool is_gradient = bad.calls[call].phase == Phase::kParameterGradients;
    if (!alignment.IsPaired(call) || (kind == EntryKind::kOther && !is_gradient)) continue;
    alignment.PairSlots(call, pairs);
    for (const SlotPair pair : pairs) {
      if (pair.bad == kNone) continue;
      if (is_gradient) computed_gradients.Add(alignment, pair);
      if (kind == EntryKind::kOutput) outputs.Add(alignment, pair);
      if (kind == EntryKind::kLoss && bad.IsOutputAt(pair.bad)) loss.Add(alignment, pair);
      if (kind == EntryKind::kParameter) parameters[bad.PathAt(pair.bad)].Add(alignment, pair);
    }
  }
  ErrorSum last;
  last.Add(alignment, {LastResultOf(alignment.good).slot, LastResultOf(alignment.bad).slot});
  const std::optional<double> gradients = parameters["gradient"].error();
  return {.last_result = last.error(),
          .outputs = outputs.error(),
          .loss = loss.error(),
          .gradients = gradients ? gradients : computed_gradients.error(),
          .updates = parameters["update"].error(),
          .weights = std::nullopt};
}

double LayerError::added() const {
  return std::sqrt(std::max(0.0, (output * output) - (input * input)));
}

std::vector<LayerError> MeasureLayers(const Alignment& alignment) {
  const Dump& bad = alignment.bad.dump;
  const auto is_numbered = [&](Id call) {
    return bad.calls[call].is_module && IsNumbered(ModulePathOf(bad.StemOf(call)));
  };
  absl::flat_hash_set<Id> holders;  // These modules hold a numbered one.
  for (Id call = 0; call < bad.record_count; ++call) {
    if (bad.calls[call].phase != Phase::kForward || !is_numbered(call)) continue;
    Id above = bad.calls[call].parent;
    while (above != kNone && holders.insert(above).second) above = bad.calls[above].parent;
  }
  std::vector<LayerError> layers;
  absl::flat_hash_set<Id> seen;
  std::vector<SlotPair> pairs;
  std::uint32_t covered_until = 0;
  for (const auto [call, is_end] : bad.events) {
    const Call& record = bad.calls[call];
    if (is_end || !record.is_module || record.phase != Phase::kForward ||
        record.begin < covered_until || (holders.contains(call) && !is_numbered(call)) ||
        !alignment.IsPaired(call))
      continue;
    covered_until = record.end;
    if (!seen.insert(record.stem).second) continue;
    alignment.PairSlots(call, pairs);
    if (const std::optional<double> output = FirstError(alignment, pairs, Role::kOutput)) {
      layers.push_back({WithoutWrappers(ModulePathOf(bad.StemOf(call))),
                        FirstError(alignment, pairs, Role::kInput).value_or(0), *output});
    }
  }
  return layers;
}

}  // namespace tensortap::analysis
