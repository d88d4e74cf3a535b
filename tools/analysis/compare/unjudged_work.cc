#include "tools/analysis/compare/unjudged_work.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/compare/distance.h"
#include "tools/analysis/compare/tolerance.h"

namespace tensortap::analysis {
namespace {

bool HasCompiledCode(const Dump& dump) {
  return std::ranges::any_of(dump.calls, &Call::is_compiled);
}

bool HasBulkOperators(const Dump& dump) {
  return std::ranges::any_of(dump.calls, [&](const Call& call) {
    const std::string& stem = dump.strings[call.stem];
    return call.family == Family::kOperator &&
           (absl::StrContains(stem, "._foreach_") || absl::StrContains(stem, "._fused_") ||
            absl::StrContains(stem, "._amp_"));
  });
}

bool HaveSameTensors(const Dump& first, Id call, const Dump& second, Id partner) {
  if (partner == kNone || first.calls[call].slot_count != second.calls[partner].slot_count)
    return false;
  return std::ranges::equal(first.SlotsOf(call), second.SlotsOf(partner), [&](Id a, Id b) {
    if (!first.IsTensorAt(a) || !second.IsTensorAt(b) || first.slots[a].is_unwritten) return true;
    return DistanceBetween(first, a, second, b, /*ignores_dtypes=*/false).error() == 0;
  });
}

// Returns whether `second` repeats what compiled code may have computed in `first`. A region's
// record lacks its parameters, so their entries count too.
bool RepeatsCompiledCode(const Dump& first, const Dump& second) {
  for (Id id = 0; id < first.record_count; ++id) {
    const Call& call = first.calls[id];
    if (!call.is_compiled() && EntryKindOf(first, id) != EntryKind::kParameter) continue;
    const Id partner =
        second.FindCall(second.strings.Find(first.StemOf(id)), call.number, call.phase);
    if (!HaveSameTensors(first, id, second, partner)) return false;
  }
  return true;
}

using ParameterPair = std::pair<const ParameterState*, const ParameterState*>;

// Pairs parameters by name, or else by position, because the models may use different names. The
// second of a pair is null if there is neither.
std::vector<ParameterPair> PairParameters(const Dump& good, const TrainingState& good_state,
                                          const Dump& bad, const TrainingState& bad_state) {
  const auto key_of = [](const Dump& dump, const ParameterState& parameter) {
    return std::pair(WithoutWrappers(parameter.name), dump.calls[parameter.entry].number);
  };
  absl::flat_hash_map<std::pair<std::string, std::uint32_t>, const ParameterState*> by_name;
  for (const ParameterState& each : bad_state.parameters()) by_name[key_of(bad, each)] = &each;
  const bool have_one_count = good_state.parameters().size() == bad_state.parameters().size();
  std::vector<ParameterPair> pairs;
  for (const ParameterState& each : good_state.parameters()) {
    const auto found = by_name.find(key_of(good, each));
    pairs.emplace_back(&each, found != by_name.end() ? found->second
                              : have_one_count       ? &bad_state.parameters()[pairs.size()]
                                                     : nullptr);
  }
  return pairs;
}

// Holds the new weights to the test that the judge applies when the next step reads them. Returns
// the name of the first that fails it.
std::optional<std::string_view> FindStrayWeight(const Dump& good, const Dump& bad,
                                                const Strictness& strictness, Drift drift) {
  const TrainingState good_state(good);
  const TrainingState bad_state(bad);
  // A dump of format 1, or of msprobe, is judged on the calls that it has.
  if (bad_state.parameters().empty()) return std::nullopt;
  const std::vector<ParameterPair> pairs = PairParameters(good, good_state, bad, bad_state);
  const auto is_within_drift = [&](const ParameterPair& pair, Id ParameterState::* part) {
    if (pair.second == nullptr) return false;
    const Id a = pair.first->*part;
    const Id b = pair.second->*part;
    if (a == kNone || b == kNone) return a == b;
    const double error = DistanceBetween(good, a, bad, b, strictness.ignores_dtypes).error();
    const double epsilon =
        std::max(EpsilonOf(good.FormAt(a).element), EpsilonOf(bad.FormAt(b).element));
    const double allowance =
        drift.AllowanceOfParameter(good, good.NameOf(pair.first->entry), a, error);
    return error <= (strictness.is_exact ? 0 : RoundingOf(epsilon) + allowance);
  };
  // This pass shows the drift how far apart the weights were before the update.
  for (const ParameterPair& pair : pairs) is_within_drift(pair, &ParameterState::weight);
  drift.BeginStep(bad.step + 1);
  for (const ParameterPair& pair : pairs) {
    if (!is_within_drift(pair, &ParameterState::new_weight)) return pair.first->name;
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> UnjudgedWorkOf(const Dump& dump) {
  std::vector<std::string> work;
  if (HasCompiledCode(dump)) work.emplace_back("compiled code, other than for being identical.");
  if (HasBulkOperators(dump))
    work.emplace_back(
        "foreach and fused operators, other than through the weights that they wrote.");
  return work;
}

std::vector<std::string> CheckUnjudgedWork(const Dump& good, const Dump& bad,
                                           const Strictness& strictness, const Drift& drift) {
  if (HasCompiledCode(good) || HasCompiledCode(bad)) {
    if (RepeatsCompiledCode(good, bad) && RepeatsCompiledCode(bad, good)) return {};
    return {
        "The runs have compiled code that is not identical in both, and `compare` can't tell "
        "whether rounding explains that. Run that code eagerly while you record."};
  }
  // The level L0 has none of the optimizer's operators.
  const bool lacks_operators = good.level == "L0" || bad.level == "L0";
  if (!lacks_operators && !HasBulkOperators(good) && !HasBulkOperators(bad)) return {};
  const std::optional<std::string_view> weight = FindStrayWeight(good, bad, strictness, drift);
  if (!weight) return {};
  return {absl::StrCat("In step ", bad.step, " on rank ", bad.rank,
                       ", the runs' optimizers leave `", *weight,
                       "` further apart than rounding explains. `tensortap show --state` lists "
                       "their settings. To find the call, record at the level mix, and create the "
                       "optimizer with foreach=False and without fused=True.")};
}

}  // namespace tensortap::analysis
