#include "tools/analysis/nan/origins.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/flow/inferred_flow.h"
#include "tools/analysis/nan/births.h"
#include "tools/analysis/nan/masks.h"

namespace tensortap::analysis {
namespace {

using Way = Birth::Way;

constexpr std::size_t kMaxShownValues = 12;
constexpr std::string_view kWeightSummary =
    "A weight already has a NaN or Inf. Check the checkpoint, or record the steps before this one.";

struct Explanation {
  NanOrigin::Kind kind;
  std::string summary;
};

// Returns whether a device that saturates flagged an overflow, although every element is finite.
bool IsOverflow(const Value& value) {
  return value.infinities > 0 && std::isfinite(value.max) && std::isfinite(value.min);
}

// Returns ".3" for "input.0.3", which is in a list of tensors. Returns an empty text for "input.0".
std::string_view IndexInList(std::string_view path) {
  return std::ranges::count(path, '.') < 2 ? "" : path.substr(path.rfind('.'));
}

class Describer {
 public:
  Describer(const Flow& flow, const TrainingState& state)
      : flow_(flow), dump_(flow.dump()), state_(state) {}

  [[nodiscard]] Place PlaceOf(const Birth& birth) const {
    if (birth.way == Way::kHidden) return Place::Of(dump_, birth.producer);
    Place place = Place::Of(dump_, birth.call, birth.slot);
    if (const Buffer* const buffer = RiskyBufferOf(birth)) {
      if (buffer->risky_module != kNone) place.module = dump_.strings[buffer->risky_module];
      if (buffer->risky_source != kNone)
        place.source = FrameAt(dump_.strings[buffer->risky_source]);
    }
    return place;
  }

  [[nodiscard]] NanOrigin Describe(const Birth& first_seen) const {
    const Birth birth = Refined(first_seen);
    const Value& value = dump_.ValueAt(birth.slot);
    NanOrigin origin;
    origin.place = PlaceOf(birth);
    origin.what = IsOverflow(value) ? "overflow" : value.has_nan() ? "NaN" : "Inf";
    origin.parameter = ParameterOf(birth);
    const Call& seen = dump_.calls[first_seen.call];
    origin.event = dump_.IsOutputAt(first_seen.slot) ? seen.end : seen.begin;
    if (birth.reaches != birth.call) origin.reaches = dump_.NameOf(birth.reaches);
    origin.may_be_scaler_overflow =
        birth.is_in_backward && !KnowsOutcomeAfter(seen.begin) &&
        std::ranges::count(dump_.forms, ElementType::kFloat16, &Form::element) > 0;
    Explanation explanation = Explain(birth);
    origin.kind = explanation.kind;
    origin.summary = std::move(explanation.summary);
    origin.values = ValuesOf(birth);
    MentionFunctionAround(birth.way == Way::kHidden ? birth.producer : birth.call, origin);
    return origin;
  }

 private:
  // Returns whether the dump says if a loss scaler took part in the next optimizer step.
  [[nodiscard]] bool KnowsOutcomeAfter(std::uint32_t time) const {
    const Id step = state_.StepAfter(time);
    return step != kNone && state_.steps()[step].settings != kNone;
  }

  // An autograd.Function is not the parent of the calls that it makes, so only their times show
  // that it ran them. Its backward pass also tells which module they belong to.
  void MentionFunctionAround(Id call, NanOrigin& origin) const {
    const Call& inner = dump_.calls[call];
    Id function = kNone;
    for (const auto [id, is_end] : dump_.events) {
      if (id == call) break;
      if (!is_end && dump_.calls[id].family == Family::kFunction &&
          dump_.calls[id].end > inner.begin)
        function = id;
    }
    if (function == kNone) return;
    absl::StrAppend(&origin.summary, " This call ran inside ", dump_.NameOf(function), ".");
    if (origin.place.module.empty()) origin.place.module = Place::Of(dump_, function).module;
  }

  // Looks behind a birth that the records place only roughly.
  [[nodiscard]] Birth Refined(Birth birth) const {
    const Call& call = dump_.calls[birth.call];
    const bool is_rough =
        birth.way == Way::kUntraced || (birth.way == Way::kComputed && call.is_module);
    if (is_rough && call.is_gradient()) {
      birth.producer = HiddenSourceOf(Flow(dump_), birth.call, birth.slot);
      if (birth.producer != kNone) birth.way = Way::kHidden;
    }
    // These records lack the weights, which are described only after the optimizer's step.
    const bool lacks_weights =
        call.family == Family::kCompiled ||
        (call.is_state() && EntryKindOf(dump_, birth.call) != EntryKind::kInput);
    if (!lacks_weights) return birth;
    for (const ParameterState& parameter : state_.parameters()) {
      if (parameter.step == state_.StepAfter(call.begin) && parameter.weight != kNone &&
          dump_.IsNonFiniteAt(parameter.weight) &&
          !HasOnlyMinusInf(dump_.ValueAt(parameter.weight)))
        return {parameter.entry, parameter.weight, Way::kUntraced, kNone, birth.reaches};
    }
    return birth;
  }

  // Returns the parameter whose `weight` has this slot's non-finite elements, or null.
  [[nodiscard]] const ParameterState* FindWeightLike(Id slot) const {
    const Value& value = dump_.ValueAt(slot);
    const auto found = std::ranges::find_if(state_.parameters(), [&](const ParameterState& each) {
      return each.weight != kNone && dump_.FormAt(each.weight).shape == dump_.FormAt(slot).shape &&
             dump_.ValueAt(each.weight).nans == value.nans &&
             dump_.ValueAt(each.weight).infinities == value.infinities;
    });
    return found == state_.parameters().end() ? nullptr : &*found;
  }

  // Returns the parameter that a call inside the optimizer's step was working on, or null.
  // Optimizers take their parameters in order, so it is the first spoilt one of the slot's shape.
  [[nodiscard]] const ParameterState* FindUpdatedBy(Id call, Id slot) const {
    const Id step = state_.StepAfter(dump_.calls[call].begin);
    if (step == kNone || dump_.calls[call].begin < state_.steps()[step].begin) return nullptr;
    const ParameterState* first = nullptr;
    for (const ParameterState& each : state_.parameters()) {
      const auto slots = dump_.SlotsOf(each.entry);
      const auto spoilt =
          std::ranges::find_if(slots, [&](Id at) { return dump_.IsNonFiniteAt(at); });
      if (each.step != step || spoilt == slots.end()) continue;
      if (dump_.FormAt(*spoilt).shape == dump_.FormAt(slot).shape) return &each;
      if (first == nullptr) first = &each;
    }
    return first;
  }

  [[nodiscard]] bool IsWeight(const Birth& birth) const {
    if (dump_.calls[birth.call].is_state()) return dump_.PathAt(birth.slot) == "weight";
    return dump_.slots[birth.slot].role == Role::kParameter ||
           (birth.way == Way::kUntraced && dump_.calls[birth.call].phase == Phase::kForward &&
            dump_.slots[birth.slot].requires_grad.value_or(false) &&
            FindWeightLike(birth.slot) != nullptr);
  }

  [[nodiscard]] std::string ParameterOf(const Birth& birth) const {
    const Call& call = dump_.calls[birth.call];
    if (call.is_module && (IsWeight(birth) || call.phase == Phase::kParameterGradients)) {
      const std::string_view path = ModulePathOf(dump_.StemOf(birth.call));
      return absl::StrCat(path, path.empty() ? "" : ".",
                          absl::StripPrefix(dump_.PathAt(birth.slot), "parameters."));
    }
    const ParameterState* const parameter = call.is_state() ? state_.Find(birth.call)
                                            : IsWeight(birth)
                                                ? FindWeightLike(birth.slot)
                                                : FindUpdatedBy(birth.call, birth.slot);
    return parameter == nullptr ? "" : std::string(parameter->name);
  }

  [[nodiscard]] Explanation Explain(const Birth& birth) const {
    using enum NanOrigin::Kind;
    if (IsOverflow(dump_.ValueAt(birth.slot))) {
      return {
          kComputed,
          "The device set its overflow flag in this call, or in unrecorded code just before it. "
          "This device saturates: it stores the largest finite number instead of an Inf, and "
          "zero instead of a NaN."};
    }
    if (birth.producer != kNone) return ExplainByProducer(birth);
    if (IsWeight(birth)) return {kParameter, std::string(kWeightSummary)};
    if (dump_.calls[birth.call].is_state()) return ExplainEntry(birth);
    if (birth.way == Way::kUntraced) {
      const std::span<const Edge> edges = dump_.EdgesAt(birth.slot);
      if (edges.size() == 1 && !dump_.calls[edges.front().call].is_recorded) {
        return {kInput, absl::StrCat("One of its inputs has a NaN or Inf. That input comes from ",
                                     dump_.NameOf(edges.front().call), ", which has no record.")};
      }
      return {kInput,
              "One of its inputs has a NaN or Inf, and no recorded call produced that input. Check "
              "the data, the weights, and any code that was not recorded."};
    }
    if (flow_.OperatorAt(birth.call).is_collective ||
        absl::StrContains(dump_.StemOf(birth.call), "c10d_functional.")) {
      return {kReceived,
              "No recorded rank sent a NaN or Inf to this collective. Either the sum overflowed, "
              "or the value came from a rank that was not recorded."};
    }
    return {kComputed, ExplainResult(birth)};
  }

  // Returns the bad buffer if its kernel computes it through an operator such as `log`, or null.
  [[nodiscard]] const Buffer* RiskyBufferOf(const Birth& birth) const {
    const auto found = dump_.buffers.find(birth.slot);
    const bool is_risky = found != dump_.buffers.end() && found->second.risky_operator != kNone;
    return is_risky && dump_.IsOutputAt(birth.slot) ? &found->second : nullptr;
  }

  [[nodiscard]] std::string ExplainResult(const Birth& birth) const {
    const auto slots = dump_.SlotsOf(birth.call);
    if (std::ranges::any_of(slots, [&](Id slot) {
          return !dump_.IsOutputAt(slot) && dump_.slots[slot].is_unwritten &&
                 dump_.IsNonFiniteAt(slot) && !flow_.IsUnread(birth.call, slot);
        })) {
      return "It computes with memory that nothing has written, such as the result of `empty`.";
    }
    for (const Id slot : slots) {
      if (!dump_.IsOutputAt(slot) && !dump_.IsTensorAt(slot) && dump_.ValueAt(slot).has_nan())
        return absl::StrCat("Its argument `", dump_.PathAt(slot), "` is NaN.");
    }
    std::string text = absl::StrCat(
        "Its inputs are finite", birth.follows_mask ? " apart from the infinities of a mask" : "",
        ", but its output has a NaN or Inf.");
    const Family family = dump_.calls[birth.call].family;
    if (const Buffer* const buffer = RiskyBufferOf(birth)) {
      absl::StrAppend(&text, " This kernel fuses several operators. The likeliest cause is the `",
                      dump_.strings[buffer->risky_operator],
                      "` in this line, whose own result the kernel doesn't store.");
    } else if (family == Family::kInductor) {
      text +=
          " This kernel fuses several operators, so the cause is in this line or shortly before "
          "it.";
    } else if (family == Family::kCompiled) {
      text +=
          " The dump has only the borders of this compiled region. To find the line, run it "
          "eagerly.";
    }
    return text;
  }

  [[nodiscard]] Explanation ExplainByProducer(const Birth& birth) const {
    using enum NanOrigin::Kind;
    const std::string producer = dump_.NameOf(birth.producer);
    const std::string tensor = absl::StrCat("Its `", dump_.PathAt(birth.slot), "`");
    const bool is_gradient = dump_.calls[birth.producer].is_gradient();
    switch (birth.way) {
      case Way::kHidden:
        return {
            kComputed,
            absl::StrCat(is_gradient ? "It receives a finite gradient, but the gradient that it "
                                       "passes to "
                                     : "Its inputs are finite, but the tensor that it passes to ",
                         dump_.NameOf(birth.call), " is not finite.")};
      case Way::kSummed:
        return {kComputed, absl::StrCat(tensor, " is the sum of ", dump_.EdgesAt(birth.slot).size(),
                                        " gradients that are finite, such as that from ", producer,
                                        ". Either the sum overflowed, or a hook changed it.")};
      case Way::kUnwritten:
        return {kInput,
                absl::StrCat(tensor, " comes from ", producer,
                             ". It is either memory that nothing has written, or bad data.")};
      default:
        return {
            kChanged,
            absl::StrCat(tensor, " was finite when ", producer, " made it, and has changed since. ",
                         is_gradient
                             ? "Look for a hook on that gradient, or a cast to a narrower dtype."
                             : "Look for unrecorded code that writes to its memory, such "
                               "as NumPy, an extension, or a kernel that writes out of bounds.")};
    }
  }

  [[nodiscard]] Explanation ExplainEntry(const Birth& birth) const {
    using enum NanOrigin::Kind;
    const EntryKind entry = EntryKindOf(dump_, birth.call);
    if (entry == EntryKind::kInput)
      return {kInput, "The model's input has a NaN or Inf. Check the data."};
    const std::string advice =
        dump_.level == "mix" || dump_.level == "L1"
            ? " It is not among the results of any recorded operator, as happens with a fused "
              "optimizer or an unrecorded kernel."
            : absl::StrCat(" To find the operator, record step ", dump_.step, " at the level mix.");
    return {kComputed, absl::StrCat(FindingOfEntry(entry, dump_.PathAt(birth.slot)), advice)};
  }

  static std::string FindingOfEntry(EntryKind entry, std::string_view path) {
    switch (entry) {
      case EntryKind::kOutput:
        return "The model's forward pass gives a NaN or Inf.";
      case EntryKind::kLoss:
        return "The loss has a NaN or Inf, which did not come from the model's output.";
      case EntryKind::kClipping:
        return "The loss is finite, but the gradients' norm is not. The value was born in the "
               "backward pass, or the norm overflowed.";
      case EntryKind::kBuffer:
        return "This buffer has a NaN or Inf when the optimizer steps.";
      default:
        break;
    }
    if (path == "gradient") {
      return "The loss is finite, but this parameter's gradient is not. The value was born in the "
             "backward pass, or came from another rank.";
    }
    return absl::StrCat("The weight and its gradient are finite, but after the optimizer's step ",
                        absl::ConsumePrefix(&path, "state.")
                            ? absl::StrCat("its state `", path, "`")
                            : "the weight",
                        " has a NaN or Inf.");
  }

  [[nodiscard]] std::vector<SlotValue> ValuesOf(const Birth& birth) const {
    // A foreach operator has lists with a tensor for each parameter, of which only one matters.
    const std::string_view index = dump_.calls[birth.call].slot_count > kMaxShownValues
                                       ? IndexInList(dump_.PathAt(birth.slot))
                                       : "";
    std::vector<SlotValue> values;
    for (const Id slot : dump_.SlotsOf(birth.call)) {
      const std::string_view own_index = IndexInList(dump_.PathAt(slot));
      const bool matters = dump_.FormAt(slot).kind != Kind::kNull &&
                           (index.empty() || own_index.empty() || own_index == index);
      if (slot == birth.slot || (matters && values.size() < kMaxShownValues))
        values.push_back({dump_.PathAt(slot), DescribeValue(dump_, slot)});
    }
    return values;
  }

  const Flow& flow_;
  const Dump& dump_;
  const TrainingState& state_;
};

}  // namespace

NanOrigins FindNanOrigins(const Flow& flow) {
  const TrainingState state(flow.dump());
  const Births births = FindBirths(flow, state);
  const Describer describer(flow, state);
  NanOrigins origins;
  origins.masks = births.masks;
  for (const Birth& birth : births.all) {
    if (birth.is_skipped) {
      if (!origins.skipped) origins.skipped = describer.PlaceOf(birth);
    } else if (birth.reaches == kNone) {
      if (!origins.contained) origins.contained = describer.PlaceOf(birth);
    } else if (!birth.may_be_a_metric) {
      origins.first = describer.Describe(birth);
      break;
    } else if (!origins.unused) {
      origins.unused = describer.Describe(birth);
    }
  }
  return origins;
}

}  // namespace tensortap::analysis
