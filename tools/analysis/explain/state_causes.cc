#include "tools/analysis/explain/state_causes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/user_text.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/explain/drafts.h"
#include "tools/analysis/explain/omissions.h"
#include "tools/analysis/judge/arguments.h"

namespace tensortap::analysis {
namespace {

struct Setting {
  std::string_view key;
  std::string_view words;
};

// These settings change an update. Others, such as `foreach`, only choose how it is computed.
constexpr Setting kSettings[] = {{"lr", "learning rate"},
                                 {"weight_decay", "weight decay"},
                                 {"betas.0", "first beta"},
                                 {"betas.1", "second beta"},
                                 {"eps", "epsilon"},
                                 {"momentum", "momentum"},
                                 {"dampening", "dampening"},
                                 {"alpha", "alpha"},
                                 {"rho", "rho"},
                                 {"lr_decay", "`lr_decay`"},
                                 {"nesterov", "`nesterov`"},
                                 {"amsgrad", "`amsgrad`"},
                                 {"centered", "`centered`"},
                                 {"maximize", "`maximize`"}};

// Returns each pair of names that the optimizer's entry lists as one parameter.
std::set<std::pair<std::string, std::string>> TiesOf(const Dump& dump, Id entry) {
  std::set<std::pair<std::string, std::string>> ties;
  std::string first;
  for (const Id slot : dump.SlotsOf(entry)) {
    if (!dump.PathAt(slot).starts_with("tied.") || dump.IsTensorAt(slot)) continue;
    const std::string& name = dump.strings[dump.ValueAt(slot).text];
    if (dump.PathAt(slot).ends_with(".0")) {
      first = name;
    } else {
      ties.emplace(first, name);
    }
  }
  return ties;
}

bool IsNonZero(const Dump& dump, Id slot) {
  return slot != kNone && (dump.ValueAt(slot).max != 0 || dump.ValueAt(slot).min != 0);
}

// An optimizer's first calls may only create its state.
bool ReadsTensors(const Dump& dump, Id call) {
  return std::ranges::any_of(dump.SlotsOf(call), [&](Id slot) {
    return !dump.IsOutputAt(slot) && dump.IsTensorAt(slot) && dump.IsMeasuredAt(slot);
  });
}

class CauseFinder {
 public:
  CauseFinder(const Alignment& alignment, const Judgement& judgement)
      : alignment_(alignment),
        judgement_(judgement),
        good_(alignment.good.dump),
        bad_(alignment.bad.dump),
        good_state_(alignment.good.state),
        bad_state_(alignment.bad.state) {}

  std::vector<StateCause> Run() && {
    for (const OptimizerStep& step : bad_state_.steps()) {
      if (step.settings != kNone && alignment_.IsPaired(step.settings)) CompareSteps(step);
    }
    for (const ParameterState& bad : bad_state_.parameters()) {
      if (const ParameterState* good = good_state_.Find(alignment_.bad.partners[bad.entry]))
        CompareParameters(*good, bad);
    }
    for (StateCause& cause : causes_) {
      if (cause.parameters.size() < 2 || cause.finding.cause == Cause::kParameter) continue;
      const bool is_all = cause.parameters.size() == bad_state_.parameters().size();
      if (is_all) cause.finding.parameter.clear();
      absl::StrAppend(
          &cause.finding.summary,
          is_all ? " That holds for every parameter."
                 : absl::StrCat(" The same holds for ",
                                Counted(cause.parameters.size() - 1, "more parameter"), "."));
    }
    return std::move(causes_);
  }

 private:
  // Returns the first call of the step that is given another setting, and whose result shows it.
  // Without one, returns the first computation that only the bad run makes, or else the step's
  // first call, or else its entry.
  [[nodiscard]] Id FirstAffectedCall(const OptimizerStep& step) const {
    Id first = kNone;
    Id extra = kNone;
    std::vector<SlotPair> pairs;
    for (const auto [call, is_end] : bad_.events) {
      const std::uint32_t begin = bad_.calls[call].begin;
      if (is_end || begin < step.begin || begin > step.end ||
          !alignment_.bad.flow.IsInOptimizer(call) || !ReadsTensors(bad_, call))
        continue;
      first = first == kNone ? call : first;
      if (extra == kNone && alignment_.bad.IsUnpaired(call) &&
          !alignment_.bad.flow.OperatorAt(call).only_moves)
        extra = call;
      if (!alignment_.IsPaired(call)) continue;
      alignment_.PairSlots(call, pairs);
      const auto is_result = [&](SlotPair pair) {
        return alignment_.AreTensors(pair) && bad_.IsOutputAt(pair.bad);
      };
      const bool may_show = judgement_.scores[call].state != Score::State::kIdentical ||
                            std::ranges::none_of(pairs, is_result);
      if (may_show && FindArgumentDifference(alignment_, call, pairs, kFloat32Rounding))
        return call;
    }
    if (extra != kNone) return extra;
    return first != kNone ? first : step.settings;
  }

  // Parameters with the same `key` share one cause. Returns the finding if it is a new one.
  Finding* Add(const std::string& key, const ParameterState& parameter, Cause cause,
               std::string summary) {
    const auto [entry, is_new] = index_by_key_.try_emplace(key, causes_.size());
    if (is_new) {
      const OptimizerStep& step = bad_state_.steps()[parameter.step];
      const Id call = cause == Cause::kSetting && step.settings != kNone ? FirstAffectedCall(step)
                                                                         : parameter.entry;
      Finding finding = FindingAt(alignment_, call, cause, std::move(summary));
      finding.parameter = parameter.name;
      finding.event = step.begin;
      causes_.push_back({std::move(finding), {}});
    }
    causes_[entry->second].parameters.emplace(parameter.name);
    return is_new ? &causes_.back().finding : nullptr;
  }

  void CompareSteps(const OptimizerStep& step) {
    const Id partner = alignment_.bad.partners[step.settings];
    FindBrokenTies(TiesOf(good_, partner), bad_state_, "good", step.settings);
    FindBrokenTies(TiesOf(bad_, step.settings), good_state_, "bad", step.settings);
    const auto other = std::ranges::find(good_state_.steps(), partner, &OptimizerStep::settings);
    if (other == good_state_.steps().end() || other->is_skipped == step.is_skipped) return;
    StateCause& cause = causes_.emplace_back();
    cause.finding = FindingAt(alignment_, step.settings, Cause::kUpdate,
                              absl::StrCat("The loss scaler skipped this step only in the ",
                                           step.is_skipped ? "bad" : "good", " run."));
    for (const ParameterState& each : bad_state_.parameters()) cause.parameters.emplace(each.name);
  }

  // A tie is broken if the other run has a weight of its own under each name.
  void FindBrokenTies(const std::set<std::pair<std::string, std::string>>& ties,
                      const TrainingState& other, std::string_view run, Id entry) {
    const auto has_weight = [&](const std::string& name) {
      const ParameterState* const parameter = other.Find(name, 0);
      return parameter != nullptr && parameter->weight != kNone;
    };
    for (const auto& [first, second] : ties) {
      if (!has_weight(first) || !has_weight(second)) continue;
      Finding finding = FindingAt(alignment_, entry, Cause::kParameter,
                                  absl::StrCat("The weights `", first, "` and `", second,
                                               "` are tied only in the ", run, " run."));
      finding.parameter = second;
      causes_.push_back({std::move(finding), {first, second}});
    }
  }

  void CompareParameters(const ParameterState& good, const ParameterState& bad) {
    if (!IsNonZero(good_, good.gradient) && !IsNonZero(bad_, bad.gradient)) return;
    // MindSpore keeps no gradient with a parameter, so only an optimizer's step can record one.
    const auto can_have_gradient = [](const Dump& dump, const ParameterState& parameter) {
      return dump.framework != "mindspore" || parameter.new_weight != kNone;
    };
    const bool may_be_unrecorded = (good.gradient == kNone && !can_have_gradient(good_, good)) ||
                                   (bad.gradient == kNone && !can_have_gradient(bad_, bad));
    if (may_be_unrecorded) return;
    if ((good.gradient == kNone) != (bad.gradient == kNone)) {
      const std::string_view run = good.gradient == kNone ? "bad" : "good";
      Finding* const finding =
          Add(absl::StrCat("gradient ", run), bad, Cause::kNoGradient,
              absl::StrCat("`", bad.name, "` gets a gradient only in the ", run, " run."));
      if (const auto cut = finding != nullptr ? FindGradientCut(alignment_) : std::nullopt) {
        finding->place = cut->place;
        finding->partner = cut->partner;
        finding->event = cut->event;
      }
    } else if ((good.new_weight == kNone) != (bad.new_weight == kNone)) {
      const std::string_view run = good.new_weight == kNone ? "good" : "bad";
      // Code that is no recorded optimizer may have updated the weight.
      if (std::ranges::any_of((good.new_weight == kNone ? good_ : bad_).unseen,
                              IsAboutUnseenUpdate))
        return;
      Add(absl::StrCat("optimizer ", run), bad, Cause::kUpdate,
          absl::StrCat("`", bad.name, "` is in no optimizer in the ", run,
                       " run, so it is never updated."));
    } else {
      for (const Setting& setting : kSettings) CompareSetting(good, bad, setting);
    }
  }

  void CompareSetting(const ParameterState& good, const ParameterState& bad,
                      const Setting& setting) {
    const SlotPair pair = {FindSetting(good_state_, good, setting.key, good_slots_),
                           FindSetting(bad_state_, bad, setting.key, bad_slots_)};
    if (pair.good == kNone || pair.bad == kNone) return;
    const double wanted = good_.ValueAt(pair.good).max;
    const double found = bad_.ValueAt(pair.bad).max;
    if (std::abs(wanted - found) <= kFloat32Rounding * std::abs(wanted)) return;
    const std::string contrast = Contrast(alignment_, pair);
    if (Finding* const finding = Add(absl::StrCat(setting.key, contrast), bad, Cause::kSetting,
                                     absl::StrCat("The optimizer's ", setting.words, " for `",
                                                  bad.name, "` is ", contrast, "."))) {
      finding->evidence.push_back(
          EvidenceAt(alignment_, bad_state_.steps()[bad.step].settings, pair));
    }
  }

  // The key has the step, the group and the setting.
  using SettingSlots = absl::flat_hash_map<std::tuple<Id, std::string_view, std::string_view>, Id>;

  // An entry lists every parameter, so each group's settings are looked up only once.
  static Id FindSetting(const TrainingState& state, const ParameterState& parameter,
                        std::string_view key, SettingSlots& slots) {
    const auto [entry, is_new] = slots.try_emplace({parameter.step, parameter.group, key});
    if (is_new) entry->second = state.FindSetting(parameter, key);
    return entry->second;
  }

  const Alignment& alignment_;
  const Judgement& judgement_;
  const Dump& good_;
  const Dump& bad_;
  const TrainingState& good_state_;
  const TrainingState& bad_state_;
  SettingSlots good_slots_;
  SettingSlots bad_slots_;
  std::vector<StateCause> causes_;
  std::map<std::string, std::size_t> index_by_key_;
};

}  // namespace

std::vector<StateCause> FindStateCauses(const Alignment& alignment, const Judgement& judgement) {
  return CauseFinder(alignment, judgement).Run();
}

}  // namespace tensortap::analysis
