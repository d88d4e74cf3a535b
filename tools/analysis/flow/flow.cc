#include "tools/analysis/flow/flow.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_cat.h"

namespace tensortap::analysis {

Flow::Flow(const Dump& dump)
    : dump_(dump), operators_(dump.strings.size()), producers_(dump.values.size(), kNone) {
  for (const Call& call : dump.calls) {
    if (!operators_[call.stem])
      operators_[call.stem] = OperatorOfStem(dump.strings[call.stem], call.is_module);
  }
  std::vector<bool> is_seen(dump.values.size());
  for (const auto [call, is_end] : dump.events) {
    if (OperatorAt(call).allocates)
      first_allocation_ = std::min(first_allocation_, dump.calls[call].begin);
    for (const Id slot : dump.SlotsOf(call)) {
      const Id value = dump.slots[slot].value;
      if (dump.IsOutputAt(slot) != is_end || is_seen[value]) continue;
      is_seen[value] = true;
      if (is_end) producers_[value] = call;
    }
  }
}

bool Flow::IsUnread(Id call, Id slot) const {
  if (dump_.calls[call].phase != Phase::kForward || dump_.calls[call].is_module) return false;
  const Operator& op = OperatorAt(call);
  const std::string& path = dump_.PathAt(slot);
  if (path == "input.out" || path.starts_with("input.gather_list")) return true;
  const bool is_first = slot == dump_.calls[call].first_slot || path.starts_with("input.0.");
  if (op.ignores_first) return is_first;
  if (!op.is_collective) return !is_first && dump_.StemOf(call).ends_with("_as");
  if (op.name == "broadcast") {
    const Id source = FindArgument(call, "src", "1");
    return source != kNone && dump_.ValueAt(source).max != static_cast<double>(dump_.rank);
  }
  // In a batch of sends and receives, each tensor is followed by the name of its call.
  const Id next = slot + 1;
  return next < dump_.slots.size() && dump_.FormAt(next).kind == Kind::kText &&
         dump_.strings[dump_.ValueAt(next).text] == "irecv";
}

bool Flow::MayMoveUnwritten(Id call) const {
  return dump_.calls[call].begin > first_allocation_ &&
         dump_.calls[call].phase == Phase::kForward && OperatorAt(call).only_moves;
}

bool Flow::IsInOptimizer(Id call) const {
  const Id parent = dump_.calls[call].parent;
  return parent != kNone && dump_.calls[parent].phase == Phase::kOther;
}

bool Flow::SharesNodeWithInput(Id call) const {
  const Id forward = dump_.calls[call].twin;
  if (dump_.calls[call].phase != Phase::kBackward || forward == kNone ||
      dump_.calls[forward].slot_count < 2)
    return false;
  const auto slots = dump_.SlotsOf(forward);
  return dump_.IsOutputAt(slots.back()) &&
         dump_.slots[slots.back()].value == dump_.slots[slots.front()].value;
}

Id Flow::FindArgument(Id call, std::string_view keyword, std::string_view position) const {
  for (const Id slot : dump_.SlotsOf(call)) {
    if (dump_.slots[slot].role != Role::kInput || dump_.FormAt(slot).kind == Kind::kNull) continue;
    const std::string_view key =
        std::string_view(dump_.PathAt(slot)).substr(dump_.PathAt(slot).find('.') + 1);
    if (key == keyword || key == position) return slot;
  }
  return kNone;
}

// Returns the forward value whose gradient the slot holds, or kNone.
Id Flow::ForwardValueOf(Id call, Id slot) const {
  const Id forward = dump_.ForwardOf(call);
  const bool is_of_parameter = dump_.calls[call].phase == Phase::kParameterGradients;
  const Role role = is_of_parameter          ? Role::kParameter
                    : dump_.IsOutputAt(slot) ? Role::kInput
                                             : Role::kOutput;
  const std::string& path = dump_.PathAt(slot);
  const std::string ending = absl::StrCat(".", path.substr(path.rfind('.') + 1));
  Id best = kNone;
  for (const Id candidate : dump_.SlotsOf(forward)) {
    if (dump_.slots[candidate].role != role || !dump_.IsTensorAt(candidate) ||
        dump_.FormAt(candidate).shape != dump_.FormAt(slot).shape) {
      continue;
    }
    if (best == kNone || dump_.PathAt(candidate).ends_with(ending))
      best = dump_.slots[candidate].value;
  }
  return best;
}

std::vector<Id> Flow::ContributorsTo(Id call, Id slot) const {
  if (dump_.ForwardOf(call) == call) return {};
  const Id value = ForwardValueOf(call, slot);
  const std::uint32_t now =
      dump_.IsOutputAt(slot) ? dump_.calls[call].end : dump_.calls[call].begin;
  const auto is_the_value = [&](Id input) {
    return !dump_.IsOutputAt(input) && dump_.slots[input].value == value;
  };
  std::vector<Id> users;
  for (Id user = 0; value != kNone && user < dump_.record_count; ++user) {
    const Call& backward = dump_.calls[user];
    if (backward.phase != Phase::kBackward || backward.is_module || backward.twin == kNone ||
        backward.begin >= now || user == call) {
      continue;
    }
    if (std::ranges::any_of(dump_.SlotsOf(backward.twin), is_the_value)) users.push_back(user);
  }
  return users;
}

Id Flow::HiddenSourceOf(Id call, Id slot) const {
  const std::vector<Id> users = ContributorsTo(call, slot);
  // If several calls used the tensor, a product is the likeliest to have more than one node.
  const auto likelihood = [&](Id user) {
    return std::tuple(OperatorAt(user).effect == Effect::kProduct, dump_.calls[user].begin);
  };
  return users.empty() ? kNone : std::ranges::max(users, {}, likelihood);
}

bool Flow::IsUnwritten(Id call, Id slot) const {
  // On a CPU, MindSpore's batch norm does not write these two outputs.
  return dump_.calls[call].phase == Phase::kForward && !dump_.calls[call].is_module &&
         OperatorAt(call).name == "batchnorm" && dump_.framework == "mindspore" &&
         (dump_.PathAt(slot) == "output.1" || dump_.PathAt(slot) == "output.2");
}

}  // namespace tensortap::analysis
