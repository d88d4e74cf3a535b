#include "tools/analysis/judge/precision.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/constants/constants.h"

namespace tensortap::analysis {
namespace {

// TF32 keeps as many bits as float16.
constexpr ElementType kLikeTf32 = ElementType::kFloat16;

double CoarsestOf(const Dump& dump) {
  double coarsest = 0;
  for (const Form& form : dump.forms) {
    if (form.kind == Kind::kTensor) coarsest = std::max(coarsest, EpsilonOf(form.element));
  }
  // Under autocast, every tensor of the training state may be a float32.
  for (const Id call : EntriesOf(dump)) {
    if (EntryKindOf(dump, call) != EntryKind::kInput) continue;
    for (const Id slot : dump.SlotsOf(call)) {
      if (!dump.PathAt(slot).starts_with("autocast.") || dump.IsTensorAt(slot)) continue;
      const std::string& dtype = dump.strings[dump.ValueAt(slot).text];
      coarsest = std::max(coarsest, EpsilonOf(ElementTypeNamed(dtype)));
    }
  }
  return coarsest;
}

}  // namespace

double RoundingOf(double epsilon) {
  if (epsilon == 0) return 0;
  if (epsilon < EpsilonOf(ElementType::kFloat32)) return kSketchResolution;
  return std::max(kRoundingPerEpsilon * epsilon, kFloat32Rounding);
}

bool IsConvolution(const Operator& op) { return absl::StrContains(op.name, "conv"); }

bool UsesTf32(const Dump& dump, bool is_convolution) {
  const Id entry = dump.FindCall(dump.strings.Find("Environment"), 0, Phase::kState);
  if (entry == kNone) return false;
  const auto text_of = [&](std::string_view path) -> std::string_view {
    const Id slot = dump.FindSlot(entry, path);
    if (slot == kNone || dump.IsTensorAt(slot)) return {};
    return dump.strings[dump.ValueAt(slot).text];
  };
  const auto is_on = [&](std::string_view name, bool by_default) {
    const std::string_view text = text_of(absl::StrCat("switches.", name));
    return text.empty() ? by_default : text == "True" || text == "enable";
  };
  // The CPU is the first device, and the accelerator the second.
  const std::string_view device = text_of("devices.1.type");
  if (device == "cuda") return is_on(is_convolution ? "cudnn_tf32" : "matmul_tf32", false);
  return device == "npu" &&
         is_on(is_convolution ? "npu_conv_hf32" : "npu_matmul_hf32", is_convolution);
}

Precision::Precision(const Dump& good, const Dump& bad, const Strictness& strictness) {
  for (const Dump* dump : {&good, strictness.ignores_dtypes ? &bad : &good}) {
    coarsest_ = std::max(coarsest_, CoarsestOf(*dump));
    has_tf32_products_ |= UsesTf32(*dump, /*is_convolution=*/false);
    has_tf32_convolutions_ |= UsesTf32(*dump, /*is_convolution=*/true);
  }
  // The switch for convolutions is on by default, so it counts only if the model may have one.
  const auto has_filters = [&](const Call& call) {
    return std::ranges::any_of(
        std::views::iota(call.first_slot, call.first_slot + call.slot_count), [&](Id slot) {
          return good.slots[slot].role == Role::kParameter && good.FormAt(slot).shape.size() > 2;
        });
  };
  if (has_tf32_products_ ||
      (has_tf32_convolutions_ && std::ranges::any_of(good.calls, has_filters)))
    coarsest_ = std::max(coarsest_, EpsilonOf(kLikeTf32));
  if (coarsest_ == 0) coarsest_ = EpsilonOf(ElementType::kFloat32);
}

double Precision::EpsilonInside(const Operator& op) const {
  if (op.effect != Effect::kProduct) return 0;
  const bool uses_tf32 = IsConvolution(op) ? has_tf32_convolutions_ : has_tf32_products_;
  return uses_tf32 ? EpsilonOf(kLikeTf32) : 0;
}

double Precision::WholeModelNoise(bool is_gradient, double given) const {
  const double rounding = RoundingOf(coarsest_);
  if (!is_gradient) return std::max(kWholeModelGain * rounding, kUnseenGain * given);
  const double flips = std::sqrt(std::max(kWholeModelGain * rounding, given));
  return std::max(
      is_narrow() ? kWholeModelGradientNoise : std::min(flips, kWholeModelGradientNoise),
      kUnseenGain * given);
}

}  // namespace tensortap::analysis
