#include "common/formats/dump/reader/execution_order.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace tensortap::analysis {
namespace {

constexpr std::uint32_t kMaxDepth = 500;
// Each position in the file spans this many ticks, which leaves room for events in between.
constexpr std::uint32_t kTicks = 4;

void LinkTwins(Dump& dump) {
  absl::flat_hash_map<Id, Id> first_forward;
  for (Id id = 0; id < dump.calls.size(); ++id) {
    Call& call = dump.calls[id];
    if (call.is_module && call.phase == Phase::kForward) first_forward.emplace(call.stem, id);
    // Inductor generates the kernels of the two passes apart, so equal names mean nothing.
    if (call.phase != Phase::kBackward || call.family == Family::kInductor) continue;
    call.twin = dump.FindCall(call.stem, call.number, Phase::kForward);
    if (call.twin != kNone) dump.calls[call.twin].twin = id;
  }
  for (Call& call : dump.calls) {
    if (call.phase != Phase::kParameterGradients) continue;
    if (const auto found = first_forward.find(call.stem); found != first_forward.end()) {
      call.twin = found->second;
    }
  }
}

std::vector<std::uint32_t> Depths(Dump& dump) {
  std::vector<std::uint32_t> depths(dump.calls.size());
  for (Id id = 0; id < depths.size(); ++id) {
    Id above = dump.calls[id].parent;
    while (above != kNone && above != id && depths[id] < kMaxDepth) {
      above = dump.calls[above].parent;
      ++depths[id];
    }
    if (above != kNone) {
      dump.calls[id].parent = kNone;
      depths[id] = 0;
    }
  }
  return depths;
}

// msprobe 8 lists a module's parameter gradients beside its forward call.
void MoveGradientsToBackwardPass(Dump& dump) {
  absl::flat_hash_map<Id, std::uint32_t> last_end;  // The key is the module's stem.
  std::uint32_t end_of_pass = 0;
  for (Id id = 0; id < dump.record_count; ++id) {
    const Call& call = dump.calls[id];
    if (call.phase != Phase::kBackward) continue;
    end_of_pass = call.end;
    if (call.is_module) last_end[call.stem] = call.end;
    const Id scope = dump.calls[dump.ForwardOf(id)].parent;
    if (scope != kNone) last_end[dump.calls[scope].stem] = call.end;
  }
  for (Call& call : dump.calls) {
    if (call.phase != Phase::kParameterGradients || call.number != kNoNumber) continue;
    const auto found = last_end.find(call.stem);
    call.begin = call.end =
        std::max(call.end, (found == last_end.end() ? end_of_pass : found->second) + 1);
  }
}

void SetTimes(Dump& dump) {
  const bool has_times = std::ranges::any_of(dump.calls, [](const Call& call) {
    return call.begin != kNone && call.phase != Phase::kParameterGradients && !call.is_state();
  });
  std::uint32_t latest = 0;
  for (Id id = 0; id < dump.record_count; ++id) {
    Call& call = dump.calls[id];
    if (!has_times) {
      call.begin = kTicks * id;
      call.end = call.begin + 1;
    } else if (call.begin == kNone) {
      call.begin = call.end = latest;
    }
    latest = std::max(latest, call.begin);
  }
  if (!has_times) MoveGradientsToBackwardPass(dump);
  // A module begins before its children.
  for (Id id = 0; id < dump.record_count; ++id) {
    const std::uint32_t begin = dump.calls[id].begin;
    for (Id above = dump.calls[id].parent; above != kNone; above = dump.calls[above].parent) {
      Call& scope = dump.calls[above];
      if (scope.begin <= begin || (has_times && scope.is_recorded)) break;
      scope.begin = begin;
    }
  }
}

}  // namespace

void OrderCalls(Dump& dump) {
  LinkTwins(dump);
  const std::vector<std::uint32_t> depths = Depths(dump);
  SetTimes(dump);
  std::vector<std::pair<std::uint64_t, Event>> timed;
  timed.reserve(2 * std::size_t{dump.record_count});
  for (Id id = 0; id < dump.record_count; ++id) {
    const Call& call = dump.calls[id];
    timed.emplace_back((std::uint64_t{call.begin} << 32) + depths[id], Event{id, false});
    if (call.end == kNone) continue;
    timed.emplace_back((std::uint64_t{std::max(call.begin, call.end)} << 32) + kNone - depths[id],
                       Event{id, true});
  }
  std::ranges::stable_sort(timed, {}, &std::pair<std::uint64_t, Event>::first);
  dump.events.reserve(timed.size());
  for (const auto& [time, event] : timed) dump.events.push_back(event);
}

}  // namespace tensortap::analysis
