#include "tools/analysis/explain/parameter_findings.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/explain/drafts.h"
#include "tools/analysis/explain/omissions.h"
#include "tools/analysis/judge/distance.h"
#include "tools/analysis/judge/results.h"

namespace tensortap::analysis {
namespace {

constexpr std::string_view kHintAboutFactor =
    "Check how each run divides its loss among micro-batches and ranks, and how it scales and "
    "clips its gradients.";

SlotPair GradientsOf(const Alignment& alignment, Id entry) {
  return {alignment.good.dump.FindSlot(alignment.bad.partners[entry], "gradient"),
          alignment.bad.dump.FindSlot(entry, "gradient")};
}

// Returns the factor between the norms of the gradients, if most of them share one.
std::optional<double> CommonFactorOf(const Alignment& alignment) {
  std::vector<double> factors;
  const TrainingState& state = alignment.bad.state;
  for (const ParameterState& parameter : state.parameters()) {
    if (!alignment.IsPaired(parameter.entry)) continue;
    const SlotPair pair = GradientsOf(alignment, parameter.entry);
    if (!alignment.AreTensors(pair) || !alignment.bad.dump.IsMeasuredAt(pair.bad)) continue;
    const double factor =
        alignment.bad.dump.ValueAt(pair.bad).norm / alignment.good.dump.ValueAt(pair.good).norm;
    if (std::isfinite(factor)) factors.push_back(factor);
  }
  if (factors.empty()) return std::nullopt;
  std::ranges::sort(factors);
  const double median = factors[factors.size() / 2];
  const double spread = factors[3 * factors.size() / 4] - factors[factors.size() / 4];
  if (std::abs(median - 1) <= kVanishing * spread || median == 1) return std::nullopt;
  return median;
}

std::string SentenceAboutFactor(double factor) {
  return absl::StrFormat("The gradients that the optimizer receives are %.3g times the good run's.",
                         factor);
}

// Returns the slot of the norm if the entry shows that the gradients were scaled down, or kNone.
Id ClippedNormOf(const Dump& dump, Id entry) {
  const Id norm = dump.FindSlot(entry, "norm");
  const Id limit = dump.FindSlot(entry, "max_norm");
  const bool was_clipped =
      norm != kNone && limit != kNone && dump.ValueAt(norm).max > dump.ValueAt(limit).max;
  return was_clipped ? norm : kNone;
}

// Clipping gives both runs' gradients one norm, so a factor shows only in the norm before it.
std::optional<Finding> FindFactorBeforeClipping(const Alignment& alignment, double allowed) {
  const Dump& good = alignment.good.dump;
  const Dump& bad = alignment.bad.dump;
  for (const Id entry : EntriesOf(bad)) {
    if (EntryKindOf(bad, entry) != EntryKind::kClipping || !alignment.IsPaired(entry)) continue;
    const SlotPair norms = {ClippedNormOf(good, alignment.bad.partners[entry]),
                            ClippedNormOf(bad, entry)};
    if (norms.good == kNone || norms.bad == kNone) continue;
    const double factor = bad.ValueAt(norms.bad).max / good.ValueAt(norms.good).max;
    if (!std::isfinite(factor) || std::abs(std::log(factor)) < allowed) continue;
    // Noise that changes the gradients' direction may change their length as much.
    if (std::abs(std::log(factor)) < MeasureResults(alignment).gradients.value_or(0)) continue;
    Finding finding = FindingAt(
        alignment, entry, Cause::kGradient,
        absl::StrFormat("Before they are clipped, the gradients are %.3g times the good run's. "
                        "Clipping hides that only while their norm is above its limit.",
                        factor));
    finding.evidence = {EvidenceAt(alignment, entry, norms)};
    finding.hint = kHintAboutFactor;
    return finding;
  }
  return std::nullopt;
}

// Returns whether the bad gradient is the good one plus the bad run's previous gradient. Clipping
// may have scaled each of the two, so their factors are fitted.
bool HoldsPreviousGradient(const Value& good, const Value& bad, const Value& previous) {
  if ((good.flags & bad.flags & previous.flags & Value::kHasSketch) == 0) return false;
  const auto dot = [](const Sketch& a, const Sketch& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  const auto without = [&](Sketch whole, const Sketch& part) {
    const double factor = dot(whole, part) / dot(part, part);
    for (std::size_t i = 0; i < whole.size(); ++i) whole[i] -= factor * part[i];
    return whole;
  };
  const Sketch difference = without(bad.Unpack(), good.Unpack());
  const Sketch rest = without(difference, without(previous.Unpack(), good.Unpack()));
  return dot(rest, rest) < kUnexplainedShare * dot(difference, difference);
}

}  // namespace

PreviousStep PreviousStep::Of(const Alignment& alignment) {
  PreviousStep step{.was_compared = true};
  const TrainingState& state = alignment.bad.state;
  for (const ParameterState& parameter : state.parameters()) {
    if (parameter.gradient != kNone)
      step.bad_gradients[parameter.name] = alignment.bad.dump.ValueAt(parameter.gradient);
  }
  if (!alignment.bad.shares_extras) step.unpaired_update = FindUnpairedUpdate(alignment);
  return step;
}

Finding ExplainWeights(const Alignment& alignment, const Judgement& judgement,
                       const PreviousStep& previous) {
  const WeightVerdicts& weights = judgement.weights;
  const Suspicion& suspicion = judgement.suspicions[judgement.weights_suspicion];
  const std::string& name = weights.differing.at(FingerprintOf(alignment, suspicion.slots)).name;
  Finding finding = previous.unpaired_update.value_or(
      FindingAt(alignment, suspicion.call, Cause::kParameter, ""));
  finding.parameter = name;
  const bool has_size = suspicion.distance.kind == Distance::Kind::kNumbers;
  finding.evidence = {
      EvidenceAt(alignment, suspicion.call, suspicion.slots, has_size ? suspicion.allowed : 0)};
  if (previous.unpaired_update) return finding;
  if (suspicion.distance.kind == Distance::Kind::kDtype) {
    finding.summary = absl::StrCat(
        "The weight `", name, "` is a ", alignment.bad.dump.FormAt(suspicion.slots.bad).dtype,
        " in the bad run, against a ", alignment.good.dump.FormAt(suspicion.slots.good).dtype,
        " in the good run.");
  } else if (weights.too_far == 1) {
    finding.summary = absl::StrCat("The weight `", name, "` differs between the runs.");
  } else if (weights.standing_out) {
    finding.summary = absl::StrCat("The weight `", name, "` differs far more than any other does.");
  } else {
    finding.summary = absl::StrFormat(
        "%d of the %d weights differ between the runs, together by %.2g of their norm. The first "
        "is "
        "`%s`.",
        std::min(weights.too_far, weights.count), weights.count, weights.error, name);
  }
  if (suspicion.distance.kind == Distance::Kind::kDtype) {
    finding.hint = "If the runs are meant to differ in precision, add --ignore-dtypes.";
  } else if (previous.was_compared) {
    finding.hint =
        alignment.bad.shares_extras
            ? "The weights agreed after the previous step, so something has written to them since."
            : "The previous step agreed, so the difference comes from that step's weight update.";
  } else if (alignment.bad.dump.step > 0) {
    finding.hint = "The difference is older than this step, so record the steps before it.";
  } else {
    finding.hint = "Check how the weights are initialised or loaded.";
  }
  return finding;
}

void ExplainGradients(const Alignment& alignment, const Judgement& judgement,
                      const PreviousStep& previous, Finding& finding) {
  if (judgement.differing_gradients.empty()) return;
  const Dump& bad = alignment.bad.dump;
  const CallError worst = std::ranges::max(judgement.differing_gradients, {}, [](CallError each) {
    return each.allowed > 0 ? each.error / each.allowed : each.error;
  });
  const SlotPair pair = GradientsOf(alignment, worst.call);
  const std::size_t count = judgement.differing_gradients.size();
  finding.cause = Cause::kGradient;
  finding.parameter = SubjectOf(bad, worst.call);
  finding.evidence = {EvidenceAt(alignment, worst.call, pair, worst.allowed)};
  finding.excess = std::isfinite(finding.excess) ? worst.error / worst.allowed : finding.excess;
  finding.hint.clear();
  // A noisy forward pass may magnify a gradient's noise further, so the evidence is then weaker.
  if (const double outputs = MeasureResults(alignment).outputs.value_or(0);
      finding.is_opaque && outputs > 0) {
    const double most = judgement.limit * kUnseenGain * std::sqrt(outputs);
    finding.excess = std::min(finding.excess, std::max(1.0, worst.error / most));
  }
  if (finding.place.name.starts_with("Parameter.")) {
    finding.place.name = bad.NameOf(worst.call);
    finding.partner.reset();
    finding.reaches.clear();
  }
  const auto old = previous.bad_gradients.find(finding.parameter);
  if (const std::optional<double> factor = CommonFactorOf(alignment)) {
    finding.summary = SentenceAboutFactor(*factor);
    finding.hint = kHintAboutFactor;
  } else if (old != previous.bad_gradients.end() &&
             HoldsPreviousGradient(alignment.good.dump.ValueAt(pair.good), bad.ValueAt(pair.bad),
                                   old->second)) {
    finding.summary = absl::StrCat("In the bad run, the gradient of `", finding.parameter,
                                   "` still holds that of the previous step.");
    finding.hint = "Clear the gradients with zero_grad() between the steps.";
  } else {
    finding.summary = absl::StrCat(
        "The optimizer receives another gradient for `", finding.parameter, "`",
        count > 1 ? absl::StrCat(", which differs most among ", count, " parameters.") : ".");
  }
}

std::optional<Finding> FindScaledGradients(const Alignment& alignment, double allowed) {
  const std::optional<double> factor = CommonFactorOf(alignment);
  if (!factor || std::abs(std::log(*factor)) < allowed)
    return FindFactorBeforeClipping(alignment, allowed);
  const TrainingState& state = alignment.bad.state;
  Finding finding = FindingAt(alignment, state.parameters().front().entry, Cause::kGradient,
                              SentenceAboutFactor(*factor));
  finding.hint = kHintAboutFactor;
  return finding;
}

Finding ExplainUpdate(const Alignment& alignment, const Suspicion& suspicion) {
  const Dump& bad = alignment.bad.dump;
  std::string_view path = bad.PathAt(suspicion.slots.bad);
  const std::string_view name = SubjectOf(bad, suspicion.call);
  const std::string what =
      absl::ConsumePrefix(&path, "state.") ? absl::StrCat("state `", path, "`") : "update";
  Finding finding =
      FindingAt(alignment, suspicion.call, Cause::kUpdate,
                absl::StrCat("The optimizer's ", what, " for `", name,
                             "` differs between the runs by more than its gradient explains."));
  finding.parameter = name;
  finding.evidence.push_back(
      EvidenceAt(alignment, suspicion.call, suspicion.slots, suspicion.allowed));
  const TrainingState& state = alignment.bad.state;
  const Id settings = state.steps()[state.Find(suspicion.call)->step].settings;
  if (settings == kNone || !alignment.IsPaired(settings)) return finding;
  const std::string_view wanted = SubjectOf(alignment.good.dump, alignment.bad.partners[settings]);
  if (wanted != SubjectOf(bad, settings)) {
    finding.summary =
        absl::StrCat("The optimizer is ", SubjectOf(bad, settings), " in the bad run, against ",
                     wanted, " in the good run. ", finding.summary);
  }
  return finding;
}

}  // namespace tensortap::analysis
