#include "tools/analysis/judge/error_flow.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "tools/analysis/constants/constants.h"
#include "tools/analysis/judge/distance.h"
#include "tools/analysis/judge/masks.h"

namespace tensortap::analysis {
namespace {

constexpr int kInEveryPlace = -1;

// Returns 7 for a path such as "input.1.7" or "output.7", which has a tensor's place in its list.
int PlaceInList(std::string_view path) {
  const bool is_listed = path.starts_with("output") || std::ranges::count(path, '.') > 1;
  int place = 0;
  return is_listed && absl::SimpleAtoi(path.substr(path.rfind('.') + 1), &place) ? place
                                                                                 : kInEveryPlace;
}

}  // namespace

Traces FirstTraces() {
  Traces traces(2);
  traces[kUntraced].is_untraced = true;
  return traces;
}

void Prediction::Merge(const Prediction& other) {
  ErrorTrace theirs = other.trace;
  // The run that shows the inside of a region has only guessed its way through it.
  if (trace.is_opaque && !theirs.is_opaque) theirs.error = theirs.noise = 0;
  if (theirs.is_opaque && !trace.is_opaque) trace.error = trace.noise = 0;
  trace.Inherit(theirs, 1, /*is_addend=*/false);
  flips = std::max(flips, other.flips);
  given = std::max(given, other.given);
  rounding = std::max(rounding, other.rounding);
  cancellation = std::max(cancellation, other.cancellation);
  reweighs |= other.reweighs;
  normalises |= other.normalises;
}

ErrorFlow::ErrorFlow(const Side& side, bool is_bad_run, const Precision& precision,
                     const Baseline& baseline, Traces& traces)
    : dump_(side.dump),
      flow_(side.flow),
      is_bad_run_(is_bad_run),
      precision_(precision),
      baseline_(baseline),
      traces_(traces),
      trace_of_slot_(dump_.slots.size(), kNone),
      trace_of_value_(dump_.values.size(), kNone),
      is_slot_used_(dump_.slots.size()),
      is_value_used_(dump_.values.size()),
      is_call_used_(dump_.calls.size()) {}

bool ErrorFlow::HoldsValues(Id call, Id slot) const {
  if (!dump_.IsTensorAt(slot)) return false;
  const Operator& op = flow_.OperatorAt(call);
  if (dump_.IsOutputAt(slot)) return !op.allocates && !flow_.LeavesUnwritten(call, slot);
  if (op.name == "batchnorm" && dump_.calls[call].phase == Phase::kForward) {
    // In training, a batch norm only writes its running statistics.
    const std::string& path = dump_.PathAt(slot);
    const Id training = flow_.FindArgument(call, "training", "5");
    if ((path == "input.1" || path == "input.2") && training != kNone &&
        !dump_.IsTensorAt(training) && dump_.ValueAt(training).max != 0)
      return false;
  }
  return !flow_.IsUnread(call, slot);
}

void ErrorFlow::SetMeasured(Id slot, Id trace) {
  // What read these statistics before has read another tensor.
  if (dump_.IsOutputAt(slot) && dump_.EdgesAt(slot).empty())
    is_value_used_[dump_.slots[slot].value] = false;
  trace_of_slot_[slot] = trace_of_value_[dump_.slots[slot].value] = trace;
}

void ErrorFlow::UseSourcesOf(Id slot) {
  if (dump_.IsMeasuredAt(slot)) is_value_used_[dump_.slots[slot].value] = true;
  for (const Edge edge : dump_.EdgesAt(slot)) {
    if (edge.slot == kNone) {
      is_call_used_[edge.call] = true;
    } else {
      is_slot_used_[edge.slot] = true;
    }
  }
}

const ErrorTrace& ErrorFlow::TraceOrNone(Id slot) const {
  return traces_[trace_of_slot_[slot] == kNone ? kIdentical : trace_of_slot_[slot]];
}

Operand ErrorFlow::OperandAt(Id slot) const {
  const Value& value = dump_.ValueAt(slot);
  const Form& form = dump_.forms[value.form];
  Operand operand{slot, &value, &form, TraceOrNone(slot).size};
  if (value.flags != 0 && !IsMaskLike(value)) {
    operand.size = NormOf(value, form) / std::sqrt(std::max(form.elements, 1.0));
  } else if (operand.size == 0) {
    operand.size = operand.largest();
  }
  return operand;
}

ErrorFlow::Operands ErrorFlow::OperandsOf(Id call, Id result) {
  Operands operands;
  const int place = flow_.OperatorAt(call).is_bulk && result != kNone
                        ? PlaceInList(dump_.PathAt(result))
                        : kInEveryPlace;
  if (place == kInEveryPlace) {
    for (const Id slot : dump_.SlotsOf(call)) {
      if (!dump_.IsOutputAt(slot) && HoldsValues(call, slot)) operands.push_back(OperandAt(slot));
    }
    return operands;
  }
  if (std::exchange(bulk_call_, call) != call) {
    bulk_inputs_.clear();
    for (const Id slot : dump_.SlotsOf(call)) {
      if (!dump_.IsOutputAt(slot) && HoldsValues(call, slot))
        bulk_inputs_[PlaceInList(dump_.PathAt(slot))].push_back(slot);
    }
  }
  for (const int each : {place, kInEveryPlace}) {
    for (const Id slot : bulk_inputs_[each]) operands.push_back(OperandAt(slot));
  }
  return operands;
}

// A result that was not measured, or that a mask fills, has about the size of its source.
Operand ErrorFlow::ResultOf(const CallShape& shape, Id slot) const {
  Operand result = OperandAt(slot);
  if (result.value->flags != 0 && !IsMaskLike(*result.value)) return result;
  for (const Operand& input : shape.inputs) {
    if (!input.is_real()) continue;
    const double filled = input.form->elements / std::max(result.form->elements, 1.0);
    result.size = input.size * (shape.is_gradient ? std::sqrt(std::min(filled, 1.0)) : 1);
    if (!IsMaskLike(*input.value)) break;
  }
  return result;
}

double ErrorFlow::RoundingIn(const CallShape& shape, const Operand& result) const {
  if (!result.is_real()) return 0;
  double epsilon =
      std::max(precision_.EpsilonFor(*result.form), precision_.EpsilonInside(shape.op));
  // Widening a tensor rounds nothing.
  if (shape.op.effect == Effect::kMoves && !shape.is_gradient)
    return baseline_.Tighten(RoundingOf(epsilon));
  for (const std::span<const Operand> operands : {shape.inputs, shape.saved}) {
    for (const Operand& each : operands)
      epsilon = std::max(epsilon, precision_.EpsilonFor(*each.form));
  }
  return baseline_.Tighten(RoundingOf(epsilon));
}

// A dtype that only the bad run narrows must not excuse the error that it causes.
void ErrorFlow::AddRounding(double rounding, double gain, Prediction& prediction) const {
  ErrorTrace& trace = prediction.trace;
  if (is_bad_run_ && trace.is_narrowed) rounding = std::min(rounding, kFloat32Rounding);
  prediction.rounding = std::max(prediction.rounding, rounding);
  trace.error = std::max(trace.error, static_cast<float>(gain * rounding));
  trace.noise = std::max(trace.noise, static_cast<float>(gain * rounding));
}

// Returns the noise that decides on which side of the operator's edges an element lands.
double ErrorFlow::NoiseAtEdges(const CallShape& shape, const Operand& result) const {
  double noise = 0;
  for (const Operand& each : shape.is_gradient ? shape.saved : shape.inputs) {
    if (each.is_real()) noise = std::max<double>(noise, TraceOrNone(each.slot).noise);
  }
  // Devices break exact ties differently, and narrow types have many of them.
  const bool may_tie = (shape.op.jumps || shape.op.gradient_jumps) && !shape.inputs.empty() &&
                       (precision_.is_narrow() || !result.is_real());
  return may_tie ? std::max(noise, RoundingOf(precision_.EpsilonFor(*shape.inputs[0].form)))
                 : noise;
}

Prediction ErrorFlow::FromOperands(const CallShape& shape, const Operand& result) const {
  const Effect effect = shape.op.effect;
  const bool adds = !shape.is_gradient &&
                    (effect == Effect::kAdds || shape.op.name == "cat" || shape.op.name == "stack");
  Prediction prediction;
  const auto inherit = [&](const Operand& operand, double gain) {
    const ErrorTrace& trace = TraceOrNone(operand.slot);
    prediction.trace.Inherit(trace, gain, adds);
    prediction.given = std::max<double>(prediction.given, trace.error);
    prediction.cancellation = std::max(prediction.cancellation, gain);
  };
  for (std::size_t i = 0; i < shape.inputs.size(); ++i)
    inherit(shape.inputs[i], InputGain(shape, i, result));
  const double saved_gain = shape.saved.empty() ? 0 : SavedGain(shape, result);
  for (const Operand& each : shape.saved) {
    const double gain = each.is_real() ? saved_gain : 1;
    if (gain > 0) inherit(each, gain);
  }
  prediction.flips = FlipAllowance(shape, result, NoiseAtEdges(shape, result));
  // A kernel may round its intermediate values too, and those errors grow as an operand's do.
  const bool only_moves = effect == Effect::kMoves && !shape.is_gradient;
  AddRounding(RoundingIn(shape, result), only_moves ? 1 : prediction.cancellation, prediction);
  prediction.trace.size = static_cast<float>(result.size);
  if (prediction.given == 0) return prediction;
  prediction.normalises = effect == Effect::kScales || effect == Effect::kSingular;
  prediction.reweighs =
      !adds && (!only_moves || shape.inputs[0].form->elements != result.form->elements);
  return prediction;
}

Prediction ErrorFlow::Through(Id call, Id slot) {
  const Call& record = dump_.calls[call];
  const Id forward = record.is_gradient() ? record.twin : kNone;
  const Operands inputs = OperandsOf(call, slot);
  const Operands saved = forward < dump_.record_count ? OperandsOf(forward, kNone) : Operands();
  CallShape shape{.op = flow_.OperatorAt(call),
                  .is_gradient = record.is_gradient() && record.family != Family::kInductor,
                  .inputs = inputs,
                  .saved = saved};
  std::optional<Operand> saved_result;
  if (!saved.empty()) {
    const auto slots = dump_.SlotsOf(forward);
    const auto first = std::ranges::find_if(
        slots, [&](Id each) { return dump_.IsOutputAt(each) && dump_.IsTensorAt(each); });
    if (first != slots.end()) shape.saved_result = &saved_result.emplace(OperandAt(*first));
  }
  if (shape.op.effect == Effect::kSteep) {
    const Id scale = flow_.FindArgument(dump_.ForwardOf(call), "scale", "scale");
    if (scale != kNone) shape.score_scale = dump_.ValueAt(scale).max;
  }
  Prediction prediction = FromOperands(shape, ResultOf(shape, slot));
  ErrorTrace& trace = prediction.trace;
  trace.is_opaque |= record.is_compiled() && shape.op.effect != Effect::kProduct;
  const bool lacks_operands = record.slot_count == 0 || dump_.IsOutputAt(record.first_slot);
  trace.is_untraced |= record.encloses_calls() || record.family == Family::kTriton ||
                       lacks_operands || (shape.is_gradient && saved.empty());
  return prediction;
}

Prediction ErrorFlow::Arriving(Id slot) {
  const std::span<const Edge> edges = dump_.EdgesAt(slot);
  Prediction prediction;
  prediction.trace.is_untraced = edges.empty();
  Operand result = OperandAt(slot);
  for (const Edge edge : edges) {
    if (edge.slot == kNone || trace_of_slot_[edge.slot] == kNone) {
      const Prediction hidden = edge.call < dump_.record_count
                                    ? Through(edge.call, slot)
                                    : Prediction{.trace = traces_[kUntraced]};
      prediction.Merge(hidden);
      prediction.trace.size = std::max(prediction.trace.size, hidden.trace.size);
      continue;
    }
    const Operand source = OperandAt(edge.slot);
    if (result.value->flags == 0 || IsMaskLike(*result.value)) result.size = source.size;
    const bool is_sum = edges.size() > 1 && !dump_.slots[slot].is_view;
    const double gain = is_sum ? AddendGain(source, result) : SelectionGain(source, result);
    const ErrorTrace& trace = traces_[trace_of_slot_[edge.slot]];
    prediction.trace.Inherit(trace, gain, is_sum);
    prediction.trace.size = static_cast<float>(result.size);
    prediction.given = std::max<double>(prediction.given, trace.error);
    prediction.cancellation = std::max(prediction.cancellation, gain);
    prediction.reweighs |= trace.error > 0 && (source.value->flags == 0 || edges.size() > 1 ||
                                               source.form->elements != result.form->elements);
  }
  AddRounding(baseline_.Tighten(RoundingOf(precision_.EpsilonFor(*result.form))),
              edges.size() > 1 ? prediction.cancellation : 1, prediction);
  return prediction;
}

// If the runs' forward results differ, the gradients of those results may differ too.
void ErrorFlow::InheritForwardResults(Id call, Id slot, Prediction& prediction) const {
  const Id forward = dump_.calls[call].twin;
  if (dump_.calls[call].phase != Phase::kBackward || forward >= dump_.record_count) return;
  for (const Id each : dump_.SlotsOf(forward)) {
    if (dump_.IsOutputAt(each) == dump_.IsOutputAt(slot)) continue;
    for (const Share share : TraceOrNone(each).shares()) {
      if (share.error < kTotalError) continue;
      prediction.trace.Add(share);
      prediction.trace.error = std::max(prediction.trace.error, 1.0F);
    }
  }
}

Prediction ErrorFlow::Predict(Id call, Id slot) {
  const Call& record = dump_.calls[call];
  const bool is_made_here = dump_.IsOutputAt(slot) && dump_.EdgesAt(slot).empty() &&
                            !record.is_state() && record.phase != Phase::kParameterGradients;
  Prediction prediction = is_made_here ? Through(call, slot) : Arriving(slot);
  if (!is_made_here) InheritForwardResults(call, slot, prediction);
  return prediction;
}

void ErrorFlow::PassThroughSlot(Id call, Id slot) {
  if (const Id known = trace_of_value_[dump_.slots[slot].value]; known != kNone) {
    trace_of_slot_[slot] = known;
    return;
  }
  const std::span<const Edge> edges = dump_.EdgesAt(slot);
  if (edges.empty() && !dump_.IsOutputAt(slot)) {
    trace_of_slot_[slot] = kUntraced;
    return;
  }
  if (edges.size() == 1 && edges[0].slot != kNone && !dump_.slots[slot].is_view &&
      trace_of_slot_[edges[0].slot] != kNone) {
    trace_of_slot_[slot] = trace_of_slot_[edges[0].slot];
    return;
  }
  const Prediction prediction = Predict(call, slot);
  ErrorTrace& trace = traces_.emplace_back(prediction.trace);
  trace_of_slot_[slot] = static_cast<Id>(traces_.size() - 1);
  // An allowance is several times the error that is expected.
  trace.noise = std::max(trace.noise, static_cast<float>(prediction.flips / kFlipMargin));
  trace.error = std::max(trace.error, trace.noise);
  // One softmax of large scores really does magnify an error that much.
  if (flow_.OperatorAt(call).effect == Effect::kSteep) return;
  // Each gain is a high estimate, so their product over many calls would soon allow anything.
  const double most = precision_.WholeModelNoise(dump_.calls[call].is_gradient(), 0) * kUnseenGain;
  const auto limit = static_cast<float>(std::max(most, prediction.given));
  if (trace.shares().empty()) trace.error = std::min(trace.error, limit);
  trace.noise = std::min(trace.noise, limit);
}

void ErrorFlow::PassThrough(Id call, bool is_end) {
  for (const Id slot : dump_.SlotsOf(call)) {
    if (dump_.IsOutputAt(slot) != is_end || !HoldsValues(call, slot)) continue;
    if (!is_end) UseSourcesOf(slot);
    if (trace_of_slot_[slot] == kNone) PassThroughSlot(call, slot);
  }
}

}  // namespace tensortap::analysis
