#include "tools/analysis/explain/explanation.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/explain/blame.h"
#include "tools/analysis/explain/drafts.h"
#include "tools/analysis/explain/omissions.h"
#include "tools/analysis/explain/recomputation.h"
#include "tools/analysis/explain/state_causes.h"
#include "tools/analysis/judge/results.h"

namespace tensortap::analysis {
namespace {

constexpr std::size_t kMaxRewrites = 20;
// Explaining a suspicion may search the whole dump, and nobody reads more findings than this.
constexpr std::size_t kMaxExplained = 256;

Finding Explain(const Alignment& alignment, const Judgement& judgement,
                const PreviousStep& previous, const Suspicion& suspicion) {
  const Dump& bad = alignment.bad.dump;
  const bool is_of_weights = judgement.weights_suspicion != kNone &&
                             &suspicion == &judgement.suspicions[judgement.weights_suspicion];
  const bool is_in_entry = EntryKindOf(bad, suspicion.call) == EntryKind::kParameter;
  const bool is_of_update = is_in_entry && bad.IsOutputAt(suspicion.slots.bad);
  Finding finding = is_of_weights  ? ExplainWeights(alignment, judgement, previous)
                    : is_of_update ? ExplainUpdate(alignment, suspicion)
                                   : Blame(alignment, suspicion);
  const Call& call = bad.calls[suspicion.call];
  const bool is_result = suspicion.slots.bad != kNone && bad.IsOutputAt(suspicion.slots.bad);
  finding.event = is_result && call.end != kNone ? call.end : call.begin;
  // A weight differs from before the step, and one that stands out may be why the others differ.
  if (is_of_weights) finding.event = judgement.weights.standing_out ? 0 : 1;
  finding.excess = suspicion.excess();
  finding.is_opaque = suspicion.is_opaque;
  finding.receipt = suspicion.receipt;
  const Id reached = suspicion.reaches != kNone ? suspicion.reaches : suspicion.left_module;
  if (reached != suspicion.call && !is_of_weights) finding.reaches = bad.NameOf(reached);
  if (call.phase == Phase::kParameterGradients)
    finding.parameter = ParameterNameAt(bad, suspicion.call, suspicion.slots.bad);
  if (suspicion.is_provisional && EntryKindOf(bad, reached) == EntryKind::kParameter) {
    finding.parameter = SubjectOf(bad, reached);
    const bool is_unplaced = finding.cause == Cause::kInput ||
                             (finding.place.name == bad.NameOf(suspicion.call) && call.is_state());
    if (is_unplaced) ExplainGradients(alignment, judgement, previous, finding);
  }
  return finding;
}

// In a step with no backward pass, the last results must agree even if other calls made them.
std::optional<Finding> FindOtherLastResult(const Alignment& alignment, const Judgement& judgement) {
  const Edge good = LastResultOf(alignment.good);
  const Edge bad = LastResultOf(alignment.bad);
  if (good.call == kNone || bad.call == kNone || !alignment.is_one_framework()) return std::nullopt;
  // Dumps that have nothing in common are not two runs of one program.
  if (std::ranges::all_of(judgement.scores, [](const Score& score) {
        return score.state == Score::State::kUncompared;
      }))
    return std::nullopt;
  const auto is_unpaired = [](const Side& side, Id call) {
    return side.IsUnpaired(call) && !side.dump.calls[call].encloses_calls();
  };
  const bool is_missing = is_unpaired(alignment.good, good.call);
  const bool is_extra = is_unpaired(alignment.bad, bad.call);
  if (!is_missing && !is_extra) return std::nullopt;
  const Distance distance =
      DistanceBetween(alignment.good.dump, good.slot, alignment.bad.dump, bad.slot, true);
  const double allowed =
      std::max(judgement.whole_model_limit, judgement.limit * judgement.closest.error);
  if (distance.error() <= allowed) return std::nullopt;
  Finding finding = UnpairedCallFinding(alignment, is_extra ? alignment.bad : alignment.good,
                                        is_extra ? bad.call : good.call);
  if (alignment.has_compiled_code()) {
    finding.cause = Cause::kOutput;
    finding.summary = "The step's last result differs between the runs.";
  } else if (is_missing && is_extra) {
    finding.cause = Cause::kReplaced;
    finding.partner = Place::Of(alignment.good.dump, good.call);
    finding.summary = "The good run ends with " + finding.partner->name +
                      " instead of this call, and gets a different result.";
  } else {
    finding.summary += " So the step's last result differs.";
  }
  finding.event = alignment.bad.dump.calls[bad.call].end;
  finding.evidence.push_back(EvidenceAt(alignment, bad.call, {good.slot, bad.slot}, allowed));
  return finding;
}

// Returns the logarithm of the factor by which noise may scale all the gradients. One noisy number
// in the backward pass scales every gradient that is computed from it.
double AllowedFactorOf(const Dump& bad, const Judgement& judgement) {
  double allowed = std::min(kTotalError, kOutputsPerLossError * judgement.largest_loss_error);
  for (Id call = 0; call < bad.record_count; ++call) {
    const Score& score = judgement.scores[call];
    if (bad.calls[call].phase == Phase::kBackward && score.state == Score::State::kRounding)
      allowed = std::max(allowed, kUnseenGain * score.error);
  }
  return std::max(allowed, judgement.limit * judgement.baseline_error);
}

// A recomputation that differs is the cause of whatever differs after it in the backward pass.
void BlameRecomputation(const Alignment& alignment, const Judgement& judgement,
                        std::vector<Finding>& findings) {
  if (findings.empty()) return;
  std::optional<Finding> recomputation =
      FindFaultyRecomputation(alignment, judgement.whole_model_limit / kWholeModelGain,
                              alignment.bad.dump.FindCall(findings.front().place.name));
  if (!recomputation) return;
  const auto is_later = [&](const Finding& finding) {
    return finding.event >= recomputation->event && finding.cause != Cause::kSetting;
  };
  const auto first = std::ranges::find_if(findings, is_later);
  if (first == findings.end()) return;
  recomputation->evidence = first->evidence;
  recomputation->reaches = first->reaches;
  std::erase_if(findings, is_later);
  findings.push_back(*std::move(recomputation));
}

// A call that computes something else has other gradients too, which are no second fault.
void DropGradientsOfFaultyCalls(const Dump& bad, std::vector<Finding>& findings) {
  absl::flat_hash_set<Id> found;
  for (const Finding& finding : findings) {
    if (!finding.is_borderline()) found.insert(bad.FindCall(finding.place.name));
  }
  std::erase_if(findings, [&](const Finding& finding) {
    const Id call = bad.FindCall(finding.place.name);
    return call != kNone && bad.ForwardOf(call) != call && found.contains(bad.ForwardOf(call));
  });
}

// A cause takes the place of the findings about its parameters. It names the first call that one of
// them shows to be affected.
void AddStateCause(StateCause cause, std::vector<Finding>& findings) {
  const bool is_setting = cause.finding.cause == Cause::kSetting;
  const auto is_explained = [&](const Finding& finding) {
    if (!cause.parameters.contains(finding.parameter)) return false;
    if (!is_setting && cause.finding.cause != Cause::kUpdate) return true;
    return finding.event >= cause.finding.event && finding.cause != Cause::kGradient &&
           finding.cause != Cause::kSetting;
  };
  for (const Finding& finding : findings) {
    if (is_setting || !is_explained(finding) || finding.event >= cause.finding.event) continue;
    cause.finding.place = finding.place;
    cause.finding.partner = finding.partner;
    cause.finding.event = finding.event;
    cause.finding.evidence = finding.evidence;
  }
  std::erase_if(findings, is_explained);
  findings.push_back(std::move(cause.finding));
}

}  // namespace

Explanation ExplainStep(const Alignment& alignment, const Judgement& judgement,
                        const JudgeOptions& options, const PreviousStep& previous) {
  const Dump& bad = alignment.bad.dump;
  Explanation explanation;
  std::vector<Finding>& findings = explanation.findings;
  for (const Suspicion& suspicion : judgement.suspicions) {
    if (suspicion.is_confirmed()) {
      if (findings.size() < kMaxExplained)
        findings.push_back(Explain(alignment, judgement, previous, suspicion));
    } else if (!suspicion.is_provisional && !bad.calls[suspicion.call].is_gradient() &&
               findings.empty() && explanation.rewrites.size() < kMaxRewrites) {
      std::string name = bad.NameOf(suspicion.call);
      if (std::ranges::count(explanation.rewrites, name) == 0)
        explanation.rewrites.push_back(std::move(name));
    }
  }
  DropGradientsOfFaultyCalls(bad, findings);
  BlameRecomputation(alignment, judgement, findings);
  if (options.judges_only_model) return explanation;
  if (auto omission = FindOmission(alignment)) findings.push_back(*std::move(omission));
  if (findings.empty()) {
    if (auto last = FindOtherLastResult(alignment, judgement)) findings.push_back(*std::move(last));
    if (auto scaled = FindScaledGradients(alignment, AllowedFactorOf(bad, judgement)))
      findings.push_back(*std::move(scaled));
  }
  for (StateCause& cause : FindStateCauses(alignment, judgement))
    AddStateCause(std::move(cause), findings);
  return explanation;
}

}  // namespace tensortap::analysis
