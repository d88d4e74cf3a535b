// Pairs modules by their paths, the calls inside each pair by their order, and gradients by their
// forward calls.

#include <algorithm>
#include <deque>

#include "absl/hash/hash.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tools/analysis/align/alignment.h"
#include "tools/analysis/align/sequences.h"
#include "tools/analysis/flow/place.h"

namespace tensortap::analysis {
namespace {

// Wrappers such as DDP, FSDP and torch.compile add these parts to the paths of modules.
constexpr std::string_view kWrappers[] = {"module",
                                          "_orig_mod",
                                          "_fsdp_wrapped_module",
                                          "_checkpoint_wrapped_module",
                                          "network",
                                          "network_with_loss",
                                          "_backbone"};

std::uint32_t Hash(const auto&... parts) {
  return static_cast<std::uint32_t>(absl::HashOf(parts...)) | 1;
}

// Arranges one side's forward calls in a tree. The tree keeps only the modules that the other side
// has too, and the calls of any other module move up to its parent.
class Tree {
 public:
  Tree(Side& side, const Renamer* renamer)
      : side_(side), dump_(side.dump), renamer_(renamer), sites_(dump_.stacks.size()) {
    for (Id call = 0; call < dump_.calls.size(); ++call) {
      if (!IsScope(call) || dump_.calls[call].begin == kNone) continue;
      const auto [entry, is_new] = scopes_.try_emplace(dump_.calls[call].stem);
      if (!is_new) continue;
      const std::string& stem = dump_.StemOf(call);
      entry->second.path = !dump_.calls[call].is_module ? stem
                           : renamer != nullptr         ? renamer->ModulePath(call)
                                                        : std::string(ModulePathOf(stem));
      entry->second.key = WithoutWrappers(entry->second.path);
      entry->second.kind = side.flow.OperatorAt(call).name;
    }
    for (const Call& call : dump_.calls) {
      const auto above = call.is_module && call.parent != kNone
                             ? scopes_.find(dump_.calls[call.parent].stem)
                             : scopes_.end();
      if (above != scopes_.end()) above->second.is_leaf = false;
    }
    for (const auto& [stem, scope] : scopes_) {
      paths_.insert(scope.path);
      keys_.insert(scope.key);
    }
  }

  // Notes the classes of the leaf modules whose paths the other side lacks. Such modules can still
  // be paired by class.
  void NoteUnmatchedLeaves(const Tree& other) {
    for (const auto& [stem, scope] : scopes_) {
      if (scope.is_leaf && !other.keys_.contains(scope.key))
        unmatched_leaf_kinds_.insert(scope.kind);
    }
  }

  void Build(const Tree& other) {
    for (auto& [stem, scope] : scopes_) {
      const bool is_wrapped =
          !other.paths_.contains(scope.path) &&
          (scope.key.empty() || std::ranges::count(kWrappers, ModuleClassOf(scope.path)) > 0) &&
          HasWrapper(scope);
      if (other.keys_.contains(scope.key) && !is_wrapped) {
        scope.token = Hash('p', scope.key);
      } else if (scope.is_leaf && !is_wrapped && other.unmatched_leaf_kinds_.contains(scope.kind)) {
        scope.token = Hash('c', scope.kind);
      }
    }
    for (Id call = 0; call < dump_.calls.size(); ++call) {
      if (!IsNode(call)) continue;
      Id above = dump_.calls[call].parent;
      while (above != kNone && !(IsScope(above) && IsNode(above)))
        above = dump_.calls[above].parent;
      children_[above].push_back(call);
    }
    for (auto& [parent, children] : children_) SortByTime(children);
  }

  void SortByTime(std::vector<Id>& calls) const {
    std::ranges::stable_sort(calls, {}, [&](Id call) { return dump_.calls[call].begin; });
  }

  [[nodiscard]] std::vector<Id> FreeChildrenOf(Id parent) const {
    const auto found = children_.find(parent);
    return found == children_.end() ? std::vector<Id>() : Free(found->second);
  }

  [[nodiscard]] std::vector<Id> Free(std::vector<Id> calls) const {
    std::erase_if(calls, [&](Id call) { return side_.partners[call] != kNone; });
    return calls;
  }

  [[nodiscard]] std::vector<Id> FreeRecords(bool modules_only, Phase phase) const {
    std::vector<Id> calls;
    for (Id call = 0; call < dump_.record_count; ++call) {
      if (dump_.calls[call].phase == phase && side_.IsUnpaired(call) &&
          (!modules_only || (IsScope(call) && IsNode(call))))
        calls.push_back(call);
    }
    SortByTime(calls);
    return calls;
  }

  std::vector<Token> TokensOf(const std::vector<Id>& calls) {
    std::vector<Token> tokens(calls.size());
    std::ranges::transform(calls, tokens.begin(), [this](Id call) { return TokenOf(call); });
    return tokens;
  }

  [[nodiscard]] bool IsScope(Id call) const {
    return dump_.calls[call].is_module || !dump_.calls[call].is_recorded;
  }

 private:
  struct Scope {
    std::string path;
    std::string key;
    std::string kind;
    bool is_leaf = true;
    std::uint32_t token = 0;  // The token is 0 if the other side has no such module.
  };

  [[nodiscard]] bool HasWrapper(const Scope& scope) const {
    return scope.key.empty() || paths_.contains(scope.path.substr(0, scope.path.rfind('.')));
  }

  [[nodiscard]] bool IsNode(Id call) const {
    if (dump_.calls[call].is_gradient() || dump_.calls[call].begin == kNone) return false;
    return IsScope(call) ? scopes_.at(dump_.calls[call].stem).token != 0 : side_.IsShared(call);
  }

  std::uint32_t SiteOf(Id call) {
    const Id stack = StackOf(dump_, call);
    if (stack == kNone)
      return dump_.StemOf(call).starts_with("Kernel.") ? Hash(dump_.StemOf(call)) : 0;
    if (sites_[stack] == 0) {
      // The hash omits the file name and line number, which change when code is moved or edited.
      const Frame frame = UsersFrame(dump_, stack).value_or(Frame());
      sites_[stack] = Hash(frame.function, frame.code);
    }
    return sites_[stack];
  }

  std::uint32_t KindOf(Id call) const {
    if (IsScope(call)) return scopes_.at(dump_.calls[call].stem).token;
    const Call& record = dump_.calls[call];
    // Such a call has no synonyms, and may share its last name with an API that does other work.
    const bool is_unique = (record.is_extra() && record.family != Family::kOperator) ||
                           side_.flow.OperatorAt(call).is_bulk;
    if (is_unique || !IsPartOfCall(record.phase)) return Hash(dump_.StemOf(call));
    const std::string_view renamed = renamer_ != nullptr ? renamer_->ApiSpelling(call) : "";
    return renamed.empty() ? Hash(side_.flow.OperatorAt(call).name) : Hash(CanonicalName(renamed));
  }

  Token TokenOf(Id call) {
    Token token{.kind = KindOf(call),
                .site = SiteOf(call),
                .gradients = dump_.calls[call].twin != kNone ? 1U : 0U};
    // A recomputed call must not take the place of a first run.
    if (side_.shares_extras && dump_.calls[call].phase == Phase::kForward &&
        dump_.calls[call].mode == Mode::kRecomputation)
      token.kind = Hash('r', token.kind);
    for (const Id slot : dump_.SlotsOf(call)) {
      const Value& value = dump_.ValueAt(slot);
      if (!dump_.IsTensorAt(slot)) {
        if (!dump_.IsOutputAt(slot))
          token.arguments = Hash(token.arguments, dump_.strings[value.text]);
        continue;
      }
      token.shapes = Hash(token.shapes, dump_.FormAt(slot).shape);
      if (!dump_.IsOutputAt(slot)) continue;
      if (dump_.slots[slot].requires_grad.value_or(false)) token.gradients |= 2;
      token.size += static_cast<float>(value.norm);
    }
    return token;
  }

  Side& side_;
  const Dump& dump_;
  const Renamer* renamer_;
  std::vector<std::uint32_t> sites_;       // Caches the hash of each stack's call site.
  absl::flat_hash_map<Id, Scope> scopes_;  // The key is the stem.
  absl::flat_hash_set<std::string> paths_;
  absl::flat_hash_set<std::string> keys_;
  absl::flat_hash_set<std::string> unmatched_leaf_kinds_;
  absl::flat_hash_map<Id, std::vector<Id>> children_;
};

class Pairing {
 public:
  Pairing(Side& good, Side& bad, const Renamer& renamer)
      : good_(good), bad_(bad), good_tree_(good, nullptr), bad_tree_(bad, &renamer) {
    good_tree_.NoteUnmatchedLeaves(bad_tree_);
    bad_tree_.NoteUnmatchedLeaves(good_tree_);
    good_tree_.Build(bad_tree_);
    bad_tree_.Build(good_tree_);
  }

  void Run() {
    for (Id call = 0; call < bad_.partners.size(); ++call) {
      if (bad_.partners[call] != kNone) scopes_.emplace_back(bad_.partners[call], call);
    }
    scopes_.emplace_back(kNone, kNone);
    PairInsideScopes();
    // A module may have moved to another parent.
    PairInAnyOrder(good_tree_.FreeRecords(true, Phase::kForward),
                   bad_tree_.FreeRecords(true, Phase::kForward));
    PairInsideScopes();
    PairBackwardCalls();
    PairParameterGradients();
  }

 private:
  void Join(Id good, Id bad) {
    if (good == kNone || bad == kNone || good_.partners[good] != kNone ||
        bad_.partners[bad] != kNone)
      return;
    good_.partners[good] = bad;
    bad_.partners[bad] = good;
    if (bad_tree_.IsScope(bad) && !bad_.dump.calls[bad].is_gradient())
      scopes_.emplace_back(good, bad);
  }

  void PairInsideScopes() {
    for (; !scopes_.empty(); scopes_.pop_front()) {
      const std::vector<Id> goods = good_tree_.FreeChildrenOf(scopes_.front().first);
      const std::vector<Id> bads = bad_tree_.FreeChildrenOf(scopes_.front().second);
      const auto pairs = AlignSequences(good_tree_.TokensOf(goods), bad_tree_.TokensOf(bads));
      for (const auto& [i, j] : pairs) Join(goods[i], bads[j]);
      if (pairs.size() < std::min(goods.size(), bads.size()))
        PairInAnyOrder(good_tree_.Free(goods), bad_tree_.Free(bads));
    }
  }

  // Pairs calls that ran in a different order. Modules match by path, and APIs by source line,
  // shapes and arguments.
  void PairInAnyOrder(const std::vector<Id>& goods, const std::vector<Id>& bads) {
    const auto key_of = [](const Tree& tree, Id call, const Token& token) {
      return tree.IsScope(call)
                 ? token.kind
                 : Hash(token.kind, token.site, token.shapes, token.gradients, token.arguments);
    };
    absl::flat_hash_map<std::uint32_t, std::vector<Id>> waiting;
    const std::vector<Token> good_tokens = good_tree_.TokensOf(goods);
    for (std::size_t i = goods.size(); i-- > 0;)
      waiting[key_of(good_tree_, goods[i], good_tokens[i])].push_back(goods[i]);
    const std::vector<Token> bad_tokens = bad_tree_.TokensOf(bads);
    for (std::size_t i = 0; i < bads.size(); ++i) {
      std::vector<Id>& alike = waiting[key_of(bad_tree_, bads[i], bad_tokens[i])];
      if (alike.empty()) continue;
      Join(alike.back(), bads[i]);
      alike.pop_back();
    }
  }

  void PairBackwardCalls() {
    for (Id call = 0; call < bad_.dump.calls.size(); ++call) {
      if (bad_.dump.calls[call].phase == Phase::kForward && bad_.partners[call] != kNone) {
        Join(good_.dump.calls[bad_.partners[call]].twin, bad_.dump.calls[call].twin);
      }
    }
    // The remaining calls have no forward record, or belong to a recomputation in one run.
    const std::vector<Id> goods = good_tree_.FreeRecords(false, Phase::kBackward);
    const std::vector<Id> bads = bad_tree_.FreeRecords(false, Phase::kBackward);
    const std::vector<Token> good_tokens = good_tree_.TokensOf(goods);
    const std::vector<Token> bad_tokens = bad_tree_.TokensOf(bads);
    for (const auto& [i, j] : AlignSequences(good_tokens, bad_tokens)) {
      const bool has_no_forward =
          good_.dump.calls[goods[i]].twin == kNone && bad_.dump.calls[bads[j]].twin == kNone;
      if (good_tokens[i].kind != 0 && (has_no_forward || good_tokens[i].Repeats(bad_tokens[j])))
        Join(goods[i], bads[j]);
    }
  }

  void PairParameterGradients() {
    for (Id call = 0; call < bad_.dump.record_count; ++call) {
      const Call& gradients = bad_.dump.calls[call];
      if (gradients.phase != Phase::kParameterGradients) continue;
      const Id module = gradients.twin == kNone ? kNone : bad_.partners[gradients.twin];
      const Id stem = module == kNone ? good_.dump.strings.Find(bad_.dump.StemOf(call))
                                      : good_.dump.calls[module].stem;
      // Only msprobe 26 numbers the records of parameter gradients.
      for (const std::uint32_t number : {gradients.number, kNoNumber, 0U})
        Join(good_.dump.FindCall(stem, number, gradients.phase), call);
    }
  }

  Side& good_;
  Side& bad_;
  Tree good_tree_;
  Tree bad_tree_;
  std::deque<std::pair<Id, Id>> scopes_;  // The children of these pairs are still to be paired.
};

}  // namespace

std::string WithoutWrappers(std::string_view path) {
  std::vector<std::string_view> parts = absl::StrSplit(path, '.');
  std::erase_if(parts,
                [](std::string_view part) { return std::ranges::count(kWrappers, part) > 0; });
  return absl::StrJoin(parts, ".");
}

void PairCalls(Side& good, Side& bad, const Renamer& renamer) { Pairing(good, bad, renamer).Run(); }

}  // namespace tensortap::analysis
