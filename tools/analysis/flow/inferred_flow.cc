#include "tools/analysis/flow/inferred_flow.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "absl/strings/str_cat.h"

namespace tensortap::analysis {
namespace {

void InferUnwrittenMemory(Dump& dump) {
  const Flow flow(dump);
  std::uint32_t first_allocation = kNone;
  for (Id call = 0; call < dump.record_count; ++call) {
    if (flow.OperatorAt(call).allocates)
      first_allocation = std::min(first_allocation, dump.calls[call].begin);
  }
  for (Id call = 0; call < dump.record_count; ++call) {
    const Operator& op = flow.OperatorAt(call);
    const bool moves = !dump.has_recorded_edges && op.only_moves &&
                       dump.calls[call].phase == Phase::kForward &&
                       dump.calls[call].begin > first_allocation;
    // A collective's result and an explicit Inf or NaN don't come from the buffer.
    const bool passes_on =
        moves && !op.is_collective && std::ranges::none_of(dump.SlotsOf(call), [&](Id slot) {
          return dump.FormAt(slot).kind == Kind::kReal && !std::isfinite(dump.ValueAt(slot).max);
        });
    for (const Id slot : dump.SlotsOf(call)) {
      if (dump.IsOutputAt(slot) ? op.allocates || passes_on || flow.LeavesUnwritten(call, slot)
                                : moves)
        dump.slots[slot].is_unwritten = true;
    }
  }
}

// Returns the forward value whose gradient the slot holds, or kNone.
Id ForwardValueOf(const Dump& dump, Id call, Id slot) {
  const Id forward = dump.ForwardOf(call);
  const bool is_of_parameter = dump.calls[call].phase == Phase::kParameterGradients;
  const Role role = is_of_parameter         ? Role::kParameter
                    : dump.IsOutputAt(slot) ? Role::kInput
                                            : Role::kOutput;
  const std::string& path = dump.PathAt(slot);
  const std::string ending = absl::StrCat(".", path.substr(path.rfind('.') + 1));
  Id best = kNone;
  for (const Id candidate : dump.SlotsOf(forward)) {
    if (dump.slots[candidate].role != role || !dump.IsTensorAt(candidate) ||
        dump.FormAt(candidate).shape != dump.FormAt(slot).shape) {
      continue;
    }
    if (best == kNone || dump.PathAt(candidate).ends_with(ending))
      best = dump.slots[candidate].value;
  }
  return best;
}

}  // namespace

void InferEdges(Dump& dump) {
  if (dump.has_recorded_edges && std::ranges::all_of(dump.values, &Value::is_finite)) return;
  InferUnwrittenMemory(dump);
  std::vector<Edge> latest(dump.values.size(), {kNone, kNone});  // Indexed by value.
  for (const auto [call, is_end] : dump.events) {
    for (const Id slot : dump.SlotsOf(call)) {
      const Value& value = dump.ValueAt(slot);
      if (dump.IsOutputAt(slot) != is_end || !dump.IsMeasuredAt(slot) ||
          (dump.has_recorded_edges && value.is_finite()))
        continue;
      Edge& producer = latest[dump.slots[slot].value];
      const Call& record = dump.calls[call];
      const bool may_be_made_elsewhere = !is_end || record.encloses_calls() || record.is_state();
      if (may_be_made_elsewhere && producer.call != kNone) {
        if (dump.EdgesAt(slot).empty()) dump.AddEdge(slot, producer);
      } else if (is_end && !record.is_state()) {
        producer = {call, slot};
      }
    }
  }
}

std::vector<Id> ContributorsTo(const Dump& dump, Id call, Id slot) {
  if (dump.ForwardOf(call) == call) return {};
  const Id value = ForwardValueOf(dump, call, slot);
  const std::uint32_t now = dump.IsOutputAt(slot) ? dump.calls[call].end : dump.calls[call].begin;
  const auto is_the_value = [&](Id input) {
    return !dump.IsOutputAt(input) && dump.slots[input].value == value;
  };
  std::vector<Id> users;
  for (Id user = 0; value != kNone && user < dump.record_count; ++user) {
    const Call& backward = dump.calls[user];
    if (backward.phase != Phase::kBackward || backward.is_module || backward.twin == kNone ||
        backward.begin >= now || user == call) {
      continue;
    }
    if (std::ranges::any_of(dump.SlotsOf(backward.twin), is_the_value)) users.push_back(user);
  }
  return users;
}

Id HiddenSourceOf(const Flow& flow, Id call, Id slot) {
  const Dump& dump = flow.dump();
  const std::vector<Id> users = ContributorsTo(dump, call, slot);
  // If several calls used the tensor, a product is the likeliest to have more than one node.
  const auto likelihood = [&](Id user) {
    return std::tuple(flow.OperatorAt(user).effect == Effect::kProduct, dump.calls[user].begin);
  };
  return users.empty() ? kNone : std::ranges::max(users, {}, likelihood);
}

}  // namespace tensortap::analysis
