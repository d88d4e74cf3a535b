#include "tools/analysis/judge/arguments.h"

#include <algorithm>
#include <cmath>

#include "tools/analysis/constants/constants.h"

namespace tensortap::analysis {
namespace {

bool IsNumber(const Form& form) {
  return form.kind == Kind::kReal || form.kind == Kind::kInteger || form.kind == Kind::kBool;
}

// Returns whether the argument only chooses a device, a process group or a memory layout. The runs
// are allowed to differ in those.
bool IsPlacement(const Dump& dump, Id slot) {
  const std::string& type = dump.FormAt(slot).type;
  return dump.PathAt(slot) == "input.device" || type.ends_with("device") ||
         type.ends_with("ProcessGroup") || type.ends_with("memory_format");
}

bool IsAbsent(const Dump& dump, Id slot) {
  return slot == kNone || dump.FormAt(slot).kind == Kind::kNull;
}

std::optional<ArgumentDifference> Compare(const Dump& good, const Dump& bad, SlotPair pair,
                                          double slack) {
  const bool good_is_absent = IsAbsent(good, pair.good);
  if (good_is_absent || IsAbsent(bad, pair.bad)) {
    if (good_is_absent == IsAbsent(bad, pair.bad) ||
        (good_is_absent ? IsPlacement(bad, pair.bad) : IsPlacement(good, pair.good)))
      return std::nullopt;
    return ArgumentDifference{pair, false};
  }
  const Form& a = good.FormAt(pair.good);
  const Form& b = bad.FormAt(pair.bad);
  if (a.kind == Kind::kTensor || b.kind == Kind::kTensor || IsPlacement(bad, pair.bad))
    return std::nullopt;
  const Value& x = good.ValueAt(pair.good);
  const Value& y = bad.ValueAt(pair.bad);
  if (good.strings[x.text] == bad.strings[y.text]) return std::nullopt;
  if (!IsNumber(a) || !IsNumber(b))
    return ArgumentDifference{pair, a.type == "str" && b.type == "str"};
  const bool is_real = a.kind == Kind::kReal || b.kind == Kind::kReal;
  const double size = std::max(std::abs(x.max), std::abs(y.max));
  if (std::isfinite(size) && std::abs(x.max - y.max) <= (is_real ? slack * size : 0))
    return std::nullopt;
  const bool are_mask_fills = x.max <= kMaskFill && y.max <= kMaskFill;
  return ArgumentDifference{pair, is_real && !are_mask_fills};
}

}  // namespace

std::optional<ArgumentDifference> FindArgumentDifference(const Alignment& alignment, Id bad_call,
                                                         std::span<const SlotPair> pairs,
                                                         double slack) {
  const Dump& good = alignment.good.dump;
  const Dump& bad = alignment.bad.dump;
  if (bad.calls[bad_call].phase != Phase::kForward || !alignment.IsSameFunction(bad_call))
    return std::nullopt;
  const Operator& op = alignment.bad.flow.OperatorAt(bad_call);
  const bool has_settings =
      !bad.calls[bad_call].encloses_calls() && op.effect != Effect::kMoves && op.name != "einsum";
  std::optional<ArgumentDifference> first;
  for (const SlotPair& pair : pairs) {
    if (pair.bad != kNone ? bad.IsOutputAt(pair.bad) : good.IsOutputAt(pair.good)) continue;
    std::optional<ArgumentDifference> difference = Compare(good, bad, pair, slack);
    if (!difference) continue;
    difference->is_setting &= has_settings;
    if (difference->is_setting) return difference;
    if (!first) first = difference;
  }
  return first;
}

}  // namespace tensortap::analysis
