#include "tools/analysis/flow/flow.h"

#include <cstddef>

namespace tensortap::analysis {

namespace {

// A chain of views is never this long, unless a damaged dump's edges form a cycle.
constexpr int kMaxViewsFollowed = 256;

}  // namespace

Flow::Flow(const Dump& dump) : dump_(dump), operators_(dump.strings.size()) {
  for (const Call& call : dump.calls) {
    if (!operators_[call.stem])
      operators_[call.stem] = OperatorOfStem(dump.strings[call.stem], call.is_module);
  }
}

Sources Flow::SourcesOf(Id slot) const {
  Sources sources;
  for (const Edge edge : dump_.EdgesAt(slot)) sources.push_back({edge, dump_.slots[slot].is_view});
  int views = 0;
  for (std::size_t at = 0; at < sources.size() && views < kMaxViewsFollowed;) {
    const Id viewed = ViewedBy(sources[at].edge);
    if (viewed == kNone) {
      ++at;
      continue;
    }
    ++views;
    sources.erase(sources.begin() + at);
    for (const Edge edge : dump_.EdgesAt(viewed)) sources.push_back({edge, /*is_view=*/true});
  }
  return sources;
}

// A call that only makes a view has statistics for neither its first input nor its result. If the
// edge leads to such a result, this returns that input.
Id Flow::ViewedBy(Edge edge) const {
  if (edge.slot == kNone || dump_.IsMeasuredAt(edge.slot)) return kNone;
  const Id first = dump_.calls[edge.call].first_slot;
  const bool is_viewed = !dump_.IsOutputAt(first) && dump_.IsTensorAt(first) &&
                         !dump_.IsMeasuredAt(first) && !IsUnread(edge.call, first);
  return is_viewed ? first : kNone;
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

bool Flow::LeavesUnwritten(Id call, Id slot) const {
  // On a CPU, MindSpore's batch norm does not write these two outputs.
  return dump_.calls[call].phase == Phase::kForward && !dump_.calls[call].is_module &&
         OperatorAt(call).name == "batchnorm" && dump_.framework == "mindspore" &&
         (dump_.PathAt(slot) == "output.1" || dump_.PathAt(slot) == "output.2");
}

bool Flow::SharesNodeWithInput(Id call) const {
  const Id forward = dump_.calls[call].twin;
  if (dump_.calls[call].phase != Phase::kBackward || forward == kNone ||
      dump_.calls[forward].slot_count < 2 || dump_.calls[call].family != Family::kMsprobes ||
      dump_.calls[call].is_module)
    return false;
  const auto slots = dump_.SlotsOf(forward);
  return dump_.IsOutputAt(slots.back()) &&
         dump_.slots[slots.back()].value == dump_.slots[slots.front()].value;
}

bool Flow::IsInOptimizer(Id call) const {
  Id parent = dump_.calls[call].parent;
  while (parent != kNone && dump_.calls[parent].is_extra()) parent = dump_.calls[parent].parent;
  return parent != kNone && dump_.calls[parent].phase == Phase::kOther;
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

}  // namespace tensortap::analysis
