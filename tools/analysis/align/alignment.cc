#include "tools/analysis/align/alignment.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "common/formats/dump/reader/training_state.h"

namespace tensortap::analysis {
namespace {

struct Row {
  Id call = kNone;
  Id slot = kNone;
};

// Looks up `name`, which is a record's name with or without the path of one of its slots.
Row FindRow(const Dump& dump, std::string_view name) {
  for (std::size_t end = name.size(); end != std::string_view::npos && end > 0;
       end = name.rfind('.', end - 1)) {
    const Id call = dump.FindCall(name.substr(0, end));
    if (call == kNone) continue;
    for (const Id slot : dump.SlotsOf(call)) {
      if (end < name.size() && dump.PathAt(slot) == name.substr(end + 1)) return {call, slot};
    }
    return {.call = call};
  }
  return {};
}

std::string_view KeyOf(const Dump& dump, Id slot) {
  return CanonicalParameter(absl::StripPrefix(dump.PathAt(slot), "parameters."));
}

// Gives each pair without a good slot the next free one that `fits`. `is_taken` has an entry for
// each of the good call's slots, starting at `first`.
void PairFreeSlots(Id first, std::vector<bool>& is_taken, std::vector<SlotPair>& pairs,
                   const auto& fits) {
  const auto count = static_cast<Id>(is_taken.size());
  Id next = 0;  // Slots mostly come in the same order, so the search begins after the last find.
  for (SlotPair& pair : pairs) {
    for (Id tried = 0; pair.good == kNone && tried < std::min<Id>(count, 4096); ++tried) {
      const Id at = (next + tried) % count;
      if (is_taken[at] || !fits(first + at, pair.bad)) continue;
      pair.good = first + at;
      is_taken[at] = true;
      next = at + 1;
    }
  }
}

// Most partners have the same slots in the same order. Returns whether these do.
bool PairAlikeSlots(const Alignment& alignment, Id bad_call, std::vector<SlotPair>& pairs) {
  const auto goods = alignment.good.dump.SlotsOf(alignment.bad.partners[bad_call]);
  const auto bads = alignment.bad.dump.SlotsOf(bad_call);
  const auto have_one_path = [&](Id x, Id y) {
    return alignment.good.dump.PathAt(x) == alignment.bad.dump.PathAt(y);
  };
  if (!std::ranges::equal(goods, bads, have_one_path)) return false;
  for (const Id slot : bads) pairs.push_back({goods.front() + (slot - bads.front()), slot});
  return true;
}

}  // namespace

Side::Side(const Dump& read)
    : dump(read),
      flow(read),
      state(read),
      has_compiled_code(std::ranges::any_of(read.calls, &Call::is_compiled)),
      partners(read.calls.size(), kNone) {}

Alignment::Alignment(const Dump& good_dump, const Dump& bad_dump, const Mapping& mapping)
    : good(good_dump), bad(bad_dump), mapping_(mapping) {
  const auto is_either = [&](std::string_view level) {
    return good_dump.level == level || bad_dump.level == level;
  };
  good.shares_apis = bad.shares_apis = !is_either("L0") && !is_either("state");
  good.shares_modules = bad.shares_modules = !is_either("L1") && !is_either("state");
  good.shares_extras = bad.shares_extras =
      !EntriesOf(good_dump).empty() && !EntriesOf(bad_dump).empty();
  PairMappedRows();
  const Renamer renamer(mapping, bad_dump);
  PairCalls(good, bad, renamer);
  PairStateEntries(good, bad, renamer);
}

void Alignment::PairMappedRows() {
  for (const auto& [from, to] : mapping_.rows) {
    const Row bad_row = FindRow(bad.dump, from);
    const Row good_row = FindRow(good.dump, to);
    if (bad_row.call == kNone || good_row.call == kNone) continue;
    if (bad.partners[bad_row.call] == kNone && good.partners[good_row.call] == kNone) {
      bad.partners[bad_row.call] = good_row.call;
      good.partners[good_row.call] = bad_row.call;
    }
    if (bad_row.slot != kNone && good_row.slot != kNone)
      mapped_slots_[bad_row.slot] = good_row.slot;
  }
}

bool Alignment::IsSameFunction(Id bad_call) const {
  return is_one_framework() &&
         (bad.dump.calls[bad_call].is_module ||
          bad.dump.StemOf(bad_call) == good.dump.StemOf(bad.partners[bad_call]));
}

void Alignment::PairSlots(Id bad_call, std::vector<SlotPair>& pairs) const {
  const Dump& a = good.dump;
  const Dump& b = bad.dump;
  const Id first = a.calls[bad.partners[bad_call]].first_slot;
  const Id count = a.calls[bad.partners[bad_call]].slot_count;
  pairs.clear();
  if (mapping_.empty() && IsSameFunction(bad_call) && PairAlikeSlots(*this, bad_call, pairs))
    return;
  std::vector<bool> is_taken(count);
  for (const Id slot : b.SlotsOf(bad_call)) pairs.push_back({kNone, slot});
  const auto pair_where = [&](const auto& fits) {
    PairFreeSlots(first, is_taken, pairs,
                  [&](Id x, Id y) { return a.slots[x].role == b.slots[y].role && fits(x, y); });
  };
  const auto api = mapping_.apis.find(b.StemOf(bad_call));
  if (!mapping_.empty()) {
    pair_where([&](Id x, Id y) {
      if (const auto row = mapped_slots_.find(y); row != mapped_slots_.end())
        return row->second == x;
      if (api == mapping_.apis.end() || b.calls[bad_call].is_gradient()) return false;
      const auto renamed = api->second.slots.find(b.PathAt(y));
      return renamed != api->second.slots.end() && renamed->second == a.PathAt(x);
    });
  }
  const auto are_tensors = [&](Id x, Id y) { return a.IsTensorAt(x) && b.IsTensorAt(y); };
  const auto have_one_shape = [&](Id x, Id y) {
    return are_tensors(x, y) && a.FormAt(x).shape == b.FormAt(y).shape;
  };
  const auto have_one_key = [&](Id x, Id y) { return KeyOf(a, x) == KeyOf(b, y); };
  const EntryKind kind = EntryKindOf(b, bad_call);
  if (IsSameFunction(bad_call) || kind != EntryKind::kOther) {
    pair_where(have_one_key);
  } else {
    pair_where([&](Id x, Id y) { return have_one_shape(x, y) && have_one_key(x, y); });
  }
  // A parameter's tensors all have one shape, so only their keys tell them apart.
  if (kind != EntryKind::kParameter) pair_where(have_one_shape);
  // The nodes of two functions' gradients need not be alike.
  if (b.calls[bad_call].phase != Phase::kBackward) {
    pair_where([&](Id x, Id y) { return are_tensors(x, y) && have_one_key(x, y); });
  }
  for (Id at = 0; at < count; ++at) {
    if (!is_taken[at]) pairs.push_back({first + at, kNone});
  }
}

}  // namespace tensortap::analysis
