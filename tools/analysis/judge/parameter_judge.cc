#include "tools/analysis/judge/parameter_judge.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/formats/manifest/stored_manifest.h"
#include "tools/analysis/constants/constants.h"
#include "tools/analysis/judge/updates.h"

namespace tensortap::analysis {

ParameterJudge::ParameterJudge(const Alignment& alignment, const Precision& precision,
                               const Strictness& strictness, const Baseline& baseline,
                               TensorJudge& tensors, History& history, Judgement& judgement)
    : alignment_(alignment),
      good_(alignment.good.dump),
      bad_(alignment.bad.dump),
      state_(alignment.good.state),
      precision_(precision),
      strictness_(strictness),
      baseline_(baseline),
      tensors_(tensors),
      history_(history),
      judgement_(judgement),
      follows_unseen_steps_(history.StepsUnseenBefore(bad_.step) > 0),
      has_other_ranks_(bad_.manifest != nullptr && bad_.manifest->world_size.value_or(1) > 1) {}

double ParameterJudge::Limit(double expected) const {
  return strictness_.is_exact ? 0 : judgement_.limit * expected;
}

void ParameterJudge::NoteComputedGradient(Id call, Id slot) {
  double& error = computed_errors_[ParameterNameAt(bad_, call, slot)];
  error = std::max<double>(error, tensors_.TraceAt(slot).error);
}

double ParameterJudge::JudgeGradient(Id entry, SlotPair pair) {
  const ErrorTrace trace = tensors_.Judge(pair);
  const Distance distance = tensors_.Measure(pair);
  const std::string name(SubjectOf(bad_, entry));
  Share provisional = {kNone, 0};
  bool is_opaque = false;
  bool is_explained = false;
  for (const Share share : trace.shares()) {
    Suspicion& suspicion = judgement_.suspicions[share.suspicion];
    if (!suspicion.is_provisional) {
      if (suspicion.reaches == kNone) suspicion.reaches = entry;
      is_explained |= share.error >= trace.Largest().error;
    } else if (share.error >= provisional.error) {
      provisional = share;
      is_opaque = suspicion.is_opaque;
    }
  }
  const auto computed = computed_errors_.find(name);
  const double expected = std::max(tensors_.untraced().OfStoredGradient(pair.good, is_opaque),
                                   computed == computed_errors_.end() ? 0 : computed->second);
  judgement_.sent_by_parameter[name] = expected;
  const bool is_numbers = distance.kind == Distance::Kind::kNumbers;
  if (is_numbers && distance.norm > 0 && bad_.FormAt(pair.bad).shape.size() > 1)
    matrix_gradients_.push_back({entry, pair, distance.relative});
  if (is_numbers && distance.relative <= Limit(expected)) {
    if (tensors_.untraced().is_sparse())
      tensors_.NoteMargin(distance.relative, Limit(expected), /*is_opaque=*/true);
    return distance.relative;
  }
  if (!trace.shares().empty())
    judgement_.differing_gradients.push_back({entry, distance.error(), Limit(expected)});
  if (provisional.suspicion != kNone && !is_explained) {
    Suspicion& suspicion = judgement_.suspicions[provisional.suspicion];
    if (suspicion.reaches != kNone) return distance.error();
    suspicion.reaches = entry;
    if (has_other_ranks_ && !strictness_.is_exact && !suspicion.is_by_argument &&
        bad_.EdgesAt(suspicion.slots.bad).empty() && good_.EdgesAt(suspicion.slots.good).empty())
      suspicion.receipt = {.parameter = name, .error = distance.error()};
  }
  return distance.error();
}

// Confirms the suspicion that the optimizer's calls left in `traced_slot`, since that one names the
// faulty call. Without one, it opens a suspicion about the entry itself.
void ParameterJudge::Report(Id entry, SlotPair pair, const Distance& distance, double allowed,
                            Id traced_slot) {
  const ErrorTrace traced = tensors_.bad_flow().Arriving(traced_slot).trace;
  Id id = kNone;
  for (const Share share : traced.shares()) {
    const Suspicion& suspicion = judgement_.suspicions[share.suspicion];
    if (suspicion.is_provisional && bad_.IsOutputAt(suspicion.slots.bad))
      id = std::min(id, share.suspicion);
  }
  if (id == kNone) id = tensors_.Open(pair, distance, allowed);
  Suspicion& suspicion = judgement_.suspicions[id];
  if (suspicion.reaches == kNone) suspicion.reaches = entry;
}

double ParameterJudge::JudgeState(Id entry, SlotPair pair, double gradient_error) {
  const Distance distance = tensors_.Measure(pair);
  const Form& form = good_.FormAt(pair.good);
  if (distance.kind == Distance::Kind::kUnknown) return 0;
  const std::string key = absl::StrCat(SubjectOf(bad_, entry), " ", bad_.PathAt(pair.bad));
  float& past = history_.state_errors[key];
  const double unseen =
      follows_unseen_steps_ ? tensors_.untraced().OfStoredGradient(pair.good, true) : 0;
  // A second moment has twice the error of its gradient, and a quantised state may have any.
  const double driving = std::max({gradient_error, unseen, double{past}});
  const bool is_count = bad_.PathAt(pair.bad) == "state.step";
  const double inherited = EpsilonOf(form.element) > 0 || gradient_error == 0
                               ? std::max(2 * driving, driving * driving)
                               : 1;
  const double rounding =
      RoundingOf(std::max(EpsilonOf(form.element), precision_.EpsilonFor(bad_.FormAt(pair.bad))));
  const double allowed = is_count ? 0 : Limit(std::max(inherited, rounding));
  past = static_cast<float>(distance.error());
  if (distance.error() > allowed && gradient_error < 1)
    Report(entry, pair, distance, allowed, pair.bad);
  tensors_.Accept(pair, distance, allowed);
  return is_count ? 0 : distance.error();
}

void ParameterJudge::JudgeUpdate(Id entry, SlotPair update, SlotPair new_weight, double noise) {
  const Distance weights = tensors_.Measure(new_weight);
  if (weights.kind == Distance::Kind::kNonFinite && noise < 1 && tensors_.FirstConfirmed() == kNone)
    Report(entry, new_weight, weights, 0, new_weight.bad);
  const Distance distance =
      alignment_.AreTensors(update) ? tensors_.Measure(update) : Distance{Distance::Kind::kUnknown};
  const ParameterState* const parameter = state_.Find(alignment_.bad.partners[entry]);
  if (distance.kind == Distance::Kind::kNumbers && distance.relative > 0 && parameter != nullptr) {
    const Form& form = good_.FormAt(new_weight.good);
    // The weight is rounded when it is decayed, and again when it is moved.
    const double stored =
        std::max(EpsilonOf(form.element), precision_.EpsilonFor(bad_.FormAt(new_weight.bad)));
    const double absolute =
        UpdateRule::Of(good_, state_, *parameter)
            .AllowedDistance(form, good_.ValueAt(update.good).norm, noise, judgement_.limit) +
        Limit(stored * weights.norm);
    const double allowed = strictness_.is_exact ? 0 : absolute / distance.norm;
    if (distance.relative > allowed && (!strictness_.is_exact || noise == 0))
      Report(entry, update, distance, allowed, new_weight.bad);
  }
  if (weights.kind == Distance::Kind::kUnknown) return;
  tensors_.Accept(new_weight, weights, weights.error());
  if (bad_.FormAt(new_weight.bad).shape.size() > 1)
    tensors_.untraced().NoteNewWeight(weights.error());
}

void ParameterJudge::JudgeParameter(Id entry, std::span<const SlotPair> pairs) {
  const auto find = [&](std::string_view path) {
    const auto found = std::ranges::find_if(pairs, [&](SlotPair pair) {
      return alignment_.AreTensors(pair) && bad_.PathAt(pair.bad) == path;
    });
    return found == pairs.end() ? SlotPair{kNone, kNone} : *found;
  };
  if (const SlotPair weight = find("weight"); weight.bad != kNone) {
    // An update that was written by hand shows here.
    for (const Share share : tensors_.Judge(weight).shares()) {
      Suspicion& suspicion = judgement_.suspicions[share.suspicion];
      if (suspicion.reaches == kNone && !suspicion.is_provisional) suspicion.reaches = entry;
    }
  }
  const SlotPair gradient = find("gradient");
  const double gradient_error = gradient.bad == kNone ? 0 : JudgeGradient(entry, gradient);
  double noise = gradient_error;
  for (const SlotPair pair : pairs) {
    if (alignment_.AreTensors(pair) && bad_.PathAt(pair.bad).starts_with("state."))
      noise = std::max(noise, JudgeState(entry, pair, gradient_error));
  }
  if (const SlotPair new_weight = find("new_weight"); new_weight.bad != kNone)
    JudgeUpdate(entry, find("update"), new_weight, noise);
}

void ParameterJudge::JudgeAllGradients() {
  if (matrix_gradients_.empty() || tensors_.FirstConfirmed() != kNone ||
      !judgement_.differing_gradients.empty() || !judgement_.near_ties.empty())
    return;
  if (!JudgeLeastGradient() && precision_.is_narrow() && tensors_.untraced().is_sparse())
    JudgeLargestGradient();
}

// Each gradient's own limit is wide, because an element may cross the edge of a ReLU. But that
// changes only the gradients of the layers before it, so noise never moves them all that far.
// Returns whether even the closest gradient is beyond that limit.
bool ParameterJudge::JudgeLeastGradient() {
  const double allowed = Limit(tensors_.untraced().OfSmoothGradient());
  const MatrixGradient least = std::ranges::min(matrix_gradients_, {}, &MatrixGradient::error);
  if (least.error <= std::max(allowed, Limit(baseline_.ErrorAt(least.slots.good)))) return false;
  for (const MatrixGradient& each : matrix_gradients_)
    judgement_.differing_gradients.push_back({each.entry, each.error, allowed});
  Suspect(least, allowed);
  return true;
}

// With 16 bits, every layer's gradient is noisy, so the other gradients measure the noise. In the
// corpus's controls, the largest error is less than twice the next.
void ParameterJudge::JudgeLargestGradient() {
  if (matrix_gradients_.size() < 2) return;
  const UntracedNoise& untraced = tensors_.untraced();
  std::ranges::sort(matrix_gradients_, std::greater(), [&](const MatrixGradient& each) {
    return each.error / untraced.Faintness(each.slots.good);
  });
  const MatrixGradient& largest = matrix_gradients_[0];
  const double noise = std::max({matrix_gradients_[1].error, baseline_.ErrorAt(largest.slots.good),
                                 precision_.WholeModelNoise(/*is_gradient=*/false, 0)});
  const double allowed = Limit(noise * untraced.Faintness(largest.slots.good));
  if (largest.error <= allowed) return;
  judgement_.differing_gradients.push_back({largest.entry, largest.error, allowed});
  Suspect(largest, allowed);
}

void ParameterJudge::Suspect(const MatrixGradient& gradient, double allowed) {
  judgement_.suspicions.push_back({.call = gradient.entry,
                                   .slots = gradient.slots,
                                   .distance = tensors_.Measure(gradient.slots),
                                   .allowed = allowed,
                                   .is_opaque = true,
                                   .is_provisional = true,
                                   .reaches = gradient.entry});
}

// A buffer such as a running mean collects the noise of all the steps so far.
void ParameterJudge::JudgeBuffer(Id entry, std::span<const SlotPair> pairs) {
  for (const SlotPair pair : pairs) {
    if (!alignment_.AreTensors(pair)) continue;
    const Distance distance = tensors_.Measure(pair);
    if (distance.kind == Distance::Kind::kUnknown) continue;
    const double allowed = Limit(precision_.WholeModelNoise(true, tensors_.levels().peak(false)));
    // A buffer whose shape or dtype differs matters only through the calls that read it.
    const bool is_comparable =
        distance.kind == Distance::Kind::kNumbers || distance.kind == Distance::Kind::kNonFinite;
    if (is_comparable && distance.error() > allowed && tensors_.FirstConfirmed() == kNone)
      judgement_.suspicions[tensors_.Open(pair, distance, allowed)].reaches = entry;
    if (is_comparable) tensors_.Accept(pair, distance, allowed);
  }
}

}  // namespace tensortap::analysis
