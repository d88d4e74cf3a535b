#include "tools/analysis/nan/masks.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <string_view>

#include "absl/strings/match.h"

namespace tensortap::analysis {
namespace {

bool HasAnyOf(std::string_view name, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words,
                             [&](std::string_view word) { return absl::StrContains(name, word); });
}

}  // namespace

bool HasOnlyMinusInf(const Value& value) {
  return !value.has_nan() && value.min == -HUGE_VAL && value.max != HUGE_VAL;
}

bool IsIntendedMask(const Flow& flow, Id call, Id slot, bool reads_mask) {
  const Dump& dump = flow.dump();
  const Value& value = dump.ValueAt(slot);
  const Call& record = dump.calls[call];
  const Operator& op = flow.OperatorAt(call);
  if (value.has_nan()) return false;
  // A scalar such as a loss is not a mask, and neither is an overflow in a tensor that holds a
  // mask.
  const bool looks_like_mask = dump.FormAt(slot).elements > 1 && HasOnlyMinusInf(value);
  // A generated kernel has its constants built in, and is named after the operators that it fuses.
  if (record.family == Family::kInductor && looks_like_mask &&
      HasAnyOf(op.name, {"where", "fill", "full", "triu", "tril", "attention"}))
    return true;
  if (record.is_gradient()) return false;
  if (HasOnlyMinusInf(value) && (op.is_collective || record.is_module))
    return reads_mask || op.ignores_first;
  const bool is_fill = op.effect == Effect::kMoves || op.name.starts_with("full") ||
                       op.name.ends_with("fill") || op.name.ends_with("tensor") ||
                       op.name == "newfull";
  return reads_mask && (is_fill || looks_like_mask ||
                        (dump.FormAt(slot).elements > 1 && (op.name == "neg" || op.name == "mul")));
}

bool DiscardsNonFinites(const Flow& flow, Id call) {
  const Call& record = flow.dump().calls[call];
  // A backward call is linear in its gradients, so only masking can make them finite again.
  if (record.is_gradient()) return true;
  // Nothing shows what the user's own kernel or a compiled one does, and selecting is the likelier.
  if (record.is_extra() && record.family != Family::kOperator) return true;
  const Operator& op = flow.OperatorAt(call);
  return op.effect == Effect::kMoves ||
         HasAnyOf(op.name, {"nan", "clamp", "maximum", "minimum", "argm", "topk", "sort", "isinf",
                            "isfinite"});
}

}  // namespace tensortap::analysis
