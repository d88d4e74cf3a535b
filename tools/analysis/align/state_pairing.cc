// Pairs parameters and buffers by name, and the other entries of the training state by their order.

#include <map>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/align/alignment.h"

namespace tensortap::analysis {
namespace {

// Entries are paired within a group, which has one kind and one mode.
using Groups = std::map<std::tuple<EntryKind, Mode>, std::vector<Id>>;

Groups GroupsOf(const Dump& dump) {
  Groups groups;
  for (const auto [call, is_end] : dump.events) {
    if (!is_end || !dump.calls[call].is_state()) continue;
    const EntryKind kind = EntryKindOf(dump, call);
    const bool is_of_model = kind == EntryKind::kInput || kind == EntryKind::kOutput;
    groups[{kind, is_of_model ? dump.calls[call].mode : Mode::kUnknown}].push_back(call);
  }
  return groups;
}

std::string CanonicalPath(std::string_view path) {
  const std::size_t last = path.rfind('.') + 1;
  return WithoutWrappers(absl::StrCat(path.substr(0, last), CanonicalParameter(path.substr(last))));
}

class StatePairing {
 public:
  StatePairing(Side& good, Side& bad, const Renamer& renamer)
      : good_(good), bad_(bad), renamer_(renamer) {
    for (Id call = 0; call < bad.dump.record_count; ++call) {
      if (!bad.dump.calls[call].is_module || bad.partners[call] == kNone) continue;
      const std::string_view path = ModulePathOf(bad.dump.StemOf(call));
      const std::string_view other = ModulePathOf(good.dump.StemOf(bad.partners[call]));
      if (path != other) moved_modules_.try_emplace(WithoutWrappers(path), other);
    }
  }

  void Pair(std::vector<Id> goods, std::vector<Id> bads, bool has_weights) {
    absl::flat_hash_map<std::pair<std::string, std::uint32_t>, Id> named;
    for (const Id entry : goods)
      named[{CanonicalPath(SubjectOf(good_.dump, entry)), good_.dump.calls[entry].number}] = entry;
    for (const Id entry : bads) {
      const auto found = named.find(std::pair(NameInGoodRun(entry), bad_.dump.calls[entry].number));
      if (found != named.end() && good_.partners[found->second] == kNone)
        Join(found->second, entry);
    }
    // The two programs may have their own names for the same things.
    std::erase_if(goods, [&](Id entry) { return good_.partners[entry] != kNone; });
    std::erase_if(bads, [&](Id entry) { return bad_.partners[entry] != kNone; });
    const auto have_one_shape = [&](Id a, Id b) {
      return ShapeOf(good_.dump, a) == ShapeOf(bad_.dump, b);
    };
    if (has_weights && !std::ranges::equal(goods, bads, have_one_shape)) return;
    for (std::size_t i = 0; i < std::min(goods.size(), bads.size()); ++i) Join(goods[i], bads[i]);
  }

 private:
  static std::vector<std::int64_t> ShapeOf(const Dump& dump, Id entry) {
    if (dump.calls[entry].slot_count == 0) return {};
    return dump.FormAt(dump.calls[entry].first_slot).shape;
  }

  [[nodiscard]] std::string NameInGoodRun(Id entry) const {
    const std::string_view name = SubjectOf(bad_.dump, entry);
    const std::size_t dot = name.rfind('.');
    const auto moved = moved_modules_.find(name.substr(0, dot));
    if (dot == std::string_view::npos || moved == moved_modules_.end())
      return CanonicalPath(renamer_.Path(name));
    return CanonicalPath(absl::StrCat(moved->second, name.substr(dot)));
  }

  void Join(Id good, Id bad) {
    good_.partners[good] = bad;
    bad_.partners[bad] = good;
  }

  Side& good_;
  Side& bad_;
  const Renamer& renamer_;
  // Maps the path of a module in the bad run to its partner's path, if that is another.
  absl::flat_hash_map<std::string, std::string_view> moved_modules_;
};

}  // namespace

void PairStateEntries(Side& good, Side& bad, const Renamer& renamer) {
  if (!bad.shares_extras) return;
  StatePairing pairing(good, bad, renamer);
  Groups goods = GroupsOf(good.dump);
  for (const auto& [key, bads] : GroupsOf(bad.dump)) {
    const EntryKind kind = std::get<EntryKind>(key);
    pairing.Pair(goods[key], bads, kind == EntryKind::kParameter || kind == EntryKind::kBuffer);
  }
}

}  // namespace tensortap::analysis
