#include "tools/analysis/tokens/token_tree.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <span>

#include "tools/analysis/constants/constants.h"

namespace tensortap::analysis {
namespace {

// In place of a token, kNone stands for the start of a sequence, and kUnseen for an unknown past.
constexpr Id kUnseen = kNone - 1;

class TokenLinker {
 public:
  TokenLinker(const TokenRun& run, const TokenTree& guide, const Unlikeness& unlikeness)
      : run_(run), guide_(guide), unlikeness_(unlikeness) {}

  TokenTree Link() && {
    for (Id index = 0; index < run_.passes.size(); ++index) {
      if (pass_ != nullptr && pass_->rank != run_.passes[index].rank) {
        batches_.clear();
        ends_.clear();
      }
      pass_index_ = index;
      pass_ = &run_.passes[index];
      LinkPass();
    }
    return std::move(tree_);
  }

 private:
  // Says what a pass left in its cache.
  struct Batch {
    std::optional<std::int64_t> cache;
    std::int64_t columns = 0;
    std::vector<Id> last_tokens;
  };

  // Says which columns of a row hold its real tokens.
  struct Reading {
    std::vector<int> columns;
    int unmasked_padding = 0;
  };

  // Holds what the pass itself says of a token's parent.
  struct Evidence {
    std::optional<Id> parent = {};
    bool may_start = false;  // Without a parent, this says that it may begin a sequence.
    bool is_firm = false;    // The token follows its parent in a row that has one sequence.
  };

  struct Choice {
    Id parent;
    double unlikeness;
  };

  [[nodiscard]] std::int32_t IdAt(int row, int column) const {
    return pass_->ids[pass_->IndexOf(row, column)];
  }
  [[nodiscard]] bool IsMasked(int row, int column) const {
    return !pass_->mask.empty() && pass_->mask[pass_->IndexOf(row, column)] == 0;
  }
  [[nodiscard]] std::optional<std::int32_t> PositionAt(int row, int column) const {
    if (pass_->positions.empty()) return std::nullopt;
    return pass_->positions[pass_->IndexOf(row, column)];
  }
  [[nodiscard]] bool IsFlattened() const {
    return pass_->is_flat || (pass_->batch == 1 && pass_->mask.empty() && !pass_->past);
  }
  [[nodiscard]] Id GuideTextOf(Id token) const {
    return token == kNone ? 0 : token == kUnseen ? kNone : guide_texts_[token];
  }
  [[nodiscard]] int LengthAt(Id token) const {
    return token >= kUnseen ? 0 : tree_.tokens[token].place + 1;
  }

  // Counts how many of the columns' ids continue `text` in the guide.
  [[nodiscard]] std::size_t CountGuided(Id text, int row, std::span<const int> columns) const {
    std::size_t count = 0;
    while (count < columns.size() &&
           (text = guide_.Follow(text, IdAt(row, columns[count]))) != kNone)
      ++count;
    return count;
  }

  [[nodiscard]] bool EndsInGuide(Id text) const {
    return text != kNone && guide_.texts[text].next_ids.empty();
  }

  // Returns whether the columns begin with all of one of the guide's sequences.
  [[nodiscard]] bool SpellsWholeSequence(int row, std::span<const int> columns) const {
    const std::size_t count = CountGuided(0, row, columns);
    Id text = 0;
    for (const int column : columns.first(count)) text = guide_.Follow(text, IdAt(row, column));
    return count >= kTellingTokens && EndsInGuide(text);
  }

  void LinkPass() {
    const Batch* const earlier = FindEarlierBatch();
    const std::int64_t past = pass_->past.value_or(earlier == nullptr ? 0 : earlier->columns);
    std::erase_if(ends_, [this](Id token) { return has_child_[token]; });
    ends_by_next_id_.clear();
    ends_by_length_.clear();
    for (const Id end : ends_) {
      ends_by_length_[LengthAt(end)].push_back(end);
      if (guide_texts_[end] == kNone) continue;
      for (const std::int32_t id : guide_.texts[guide_texts_[end]].next_ids)
        ends_by_next_id_[id].push_back(end);
    }
    std::vector<Reading> readings(pass_->batch);
    for (int row = 0; row < pass_->batch; ++row) {
      for (int column = 0; column < pass_->tokens; ++column) {
        if (!IsMasked(row, column)) readings[row].columns.push_back(column);
      }
    }
    NoteClaims(readings);
    Batch batch = {
        .cache = pass_->returned_cache, .columns = past + pass_->tokens, .last_tokens = {}};
    for (int row = 0; row < pass_->batch; ++row) {
      const Evidence start = EvidenceAtStart(row, readings[row], earlier);
      if (start.parent == kNone || start.may_start) CorrectPadding(row, readings[row]);
      batch.last_tokens.push_back(LinkRow(row, readings[row], start, past));
    }
    batches_.push_back(std::move(batch));
  }

  // Returns the pass whose cache this one was given. A copy of a cache is known by its length.
  [[nodiscard]] const Batch* FindEarlierBatch() const {
    if (pass_->past == 0) return nullptr;
    const auto latest = [this](const auto& fits) -> const Batch* {
      const auto found = std::ranges::find_if(batches_ | std::views::reverse, fits);
      return found == batches_.rend() ? nullptr : &*found;
    };
    const Batch* const same = !pass_->given_cache ? nullptr : latest([this](const Batch& batch) {
      return batch.cache == pass_->given_cache;
    });
    if (same != nullptr || !pass_->past) return same;
    return latest([this](const Batch& batch) { return batch.columns == pass_->past; });
  }

  [[nodiscard]] Evidence EvidenceAtStart(int row, const Reading& reading,
                                         const Batch* earlier) const {
    const int column = reading.columns.empty() ? 0 : reading.columns[0];
    const std::optional<std::int32_t> position = PositionAt(row, column);
    const bool has_past = pass_->past.value_or(0) > 0;
    if (pass_->past == 0 || (!has_past && (position == 0 || position == column))) return {kNone};
    if (earlier == nullptr || std::ssize(earlier->last_tokens) != pass_->batch ||
        earlier->columns < pass_->past.value_or(0) || pass_->is_flat) {
      return {.may_start = !has_past};
    }
    const Id last = earlier->last_tokens[row];
    Id kept = last;  // The cache may have been cut back since, as in speculative decoding.
    while (has_past && kept < kUnseen && tree_.tokens[kept].column >= *pass_->past)
      kept = tree_.tokens[kept].parent;
    const auto guided = [&](Id parent) {
      return CountGuided(GuideTextOf(parent), row, reading.columns);
    };
    return {guided(last) > guided(kept) ? last : kept};
  }

  // The mask may be wrong, or absent. So the row is also read from the end of each leading run of
  // equal ids, and the reading that spells the most of a sequence of the guide is taken.
  void CorrectPadding(int row, Reading& reading) const {
    std::size_t most = CountGuided(0, row, reading.columns);
    if (most == reading.columns.size() || pass_->is_flat ||
        SpellsWholeSequence(row, reading.columns))
      return;
    const auto range = std::views::iota(0, reading.columns.back() + 1);
    const std::vector<int> all(range.begin(), range.end());
    for (int first = 0; first < std::ssize(all); ++first) {
      const std::span rest = std::span(all).subspan(first);
      const std::size_t count = CountGuided(0, row, rest);
      if (count > most && count >= std::clamp<std::size_t>(rest.size(), 2, kTellingTokens)) {
        most = count;
        reading.columns.assign(rest.begin(), rest.end());
        reading.unmasked_padding = static_cast<int>(std::ranges::count_if(
            std::span(all).first(first), [&](int column) { return !IsMasked(row, column); }));
      }
      if (IdAt(row, first) != IdAt(row, 0)) break;
    }
  }

  // Several tokens of a pass may have the id that follows a sequence in the guide. This notes how
  // well the best of them fits, so that the others don't take its parent.
  void NoteClaims(std::span<const Reading> readings) {
    claims_.clear();
    for (int row = 0; row < pass_->batch; ++row) {
      for (const int column : readings[row].columns) {
        const std::int32_t id = IdAt(row, column);
        for (const Id end : ends_by_next_id_[id]) {
          double& claim = claims_.try_emplace({end, id}, 1).first->second;
          claim = std::min(claim, UnlikenessAfter(end, row, column).value_or(1));
        }
        if (!IsFlattened()) break;
      }
    }
  }

  // There is none if the guide has no such token.
  [[nodiscard]] std::optional<double> UnlikenessAfter(Id parent, int row, int column) const {
    const Id text = guide_.Follow(GuideTextOf(parent), IdAt(row, column));
    if (text == kNone) return std::nullopt;
    return unlikeness_({pass_index_, row, column},
                       guide_.tokens[guide_.texts[text].first_token].cell);
  }

  Id LinkRow(int row, const Reading& reading, Evidence evidence, std::int64_t past) {
    Id token = evidence.parent.value_or(evidence.may_start ? kNone : kUnseen);
    for (std::span<const int> rest = reading.columns; !rest.empty(); rest = rest.subspan(1)) {
      const bool is_first = rest.size() == reading.columns.size();
      if (!is_first) evidence = EvidenceAfter(token, row, rest);
      tree_.guesses += evidence.parent ? 0 : 1;
      const Id parent = evidence.is_firm ? token : ChooseParent(evidence, row, rest);
      token = Add(parent, row, rest[0], past, is_first ? reading.unmasked_padding : 0);
    }
    return token;
  }

  // `rest` has the row's remaining columns, of which the first holds the token.
  [[nodiscard]] Evidence EvidenceAfter(Id previous, int row, std::span<const int> rest) const {
    const std::optional<std::int32_t> position = PositionAt(row, rest[0]);
    const std::optional<std::int32_t> before = PositionAt(row, rest[0] - 1);
    const std::size_t continuing = CountGuided(GuideTextOf(previous), row, rest.first(1));
    if (position == 0 && !IsMasked(row, rest[0] - 1)) {
      const bool stays = continuing > CountGuided(0, row, rest.first(1));
      return {.parent = stays ? previous : kNone, .is_firm = stays};
    }
    // Sequences may have been packed without new position ids.
    if (!pass_->is_flat && EndsInGuide(GuideTextOf(previous)) && SpellsWholeSequence(row, rest))
      return {kNone};
    if (!IsFlattened() || !position) return {.parent = previous, .is_firm = true};
    // In a flattened batch, the next sequence may happen to be one token longer.
    const bool is_contiguous = *position == before.value_or(0) + 1;
    const bool began_here = previous < kUnseen && began_in_pass_;
    const bool seems_to_follow = is_contiguous && (began_here || FindFreeEnd(*position) == kNone);
    return continuing > 0 || seems_to_follow ? Evidence{previous} : Evidence();
  }

  [[nodiscard]] Id ChooseParent(const Evidence& evidence, int row,
                                std::span<const int> rest) const {
    if (evidence.parent == kNone) return kNone;
    const std::optional<Choice> guided = BestGuided(evidence, row, rest);
    if (evidence.parent) {
      const double own = UnlikenessAfter(*evidence.parent, row, rest[0]).value_or(1);
      const bool is_better = guided && guided->unlikeness < std::min(kSameToken, own / 2);
      return is_better ? guided->parent : *evidence.parent;
    }
    const std::optional<std::int32_t> position = PositionAt(row, rest[0]);
    const Id by_length = position ? FindFreeEnd(*position) : kNone;
    if (guided && (guided->unlikeness < kSameToken || by_length == kNone ||
                   LengthAt(guided->parent) == position)) {
      return guided->parent;
    }
    if (by_length != kNone) return by_length;
    // Some models count their positions from 1 or 2.
    return evidence.may_start && (!position || (rest.size() > 1 && *position <= 2)) ? kNone
                                                                                    : kUnseen;
  }

  [[nodiscard]] std::optional<Choice> BestGuided(const Evidence& evidence, int row,
                                                 std::span<const int> rest) const {
    const std::int32_t id = IdAt(row, rest[0]);
    const std::optional<std::int32_t> position = PositionAt(row, rest[0]);
    std::optional<Choice> best;
    const auto consider = [&](Id parent, double limit) {
      const std::optional<double> found = UnlikenessAfter(parent, row, rest[0]);
      if (found && *found <= limit && (!best || *found < best->unlikeness)) best = {parent, *found};
    };
    if (evidence.may_start && (!position || CountGuided(0, row, rest) > 1)) consider(kNone, 1);
    for (const Id end : ClaimedEnds(id)) {
      const double limit = std::max(2 * claims_.at({end, id}), kSameToken / 4);
      consider(end, has_child_[end] ? std::min(limit, kSameToken) : limit);
    }
    // An engine may take the start of a prompt from an earlier request's cache.
    const auto shared = tokens_by_length_.find(position.value_or(pass_->past.value_or(0)));
    if (!best && !evidence.parent && shared != tokens_by_length_.end()) {
      for (const Id token : shared->second) {
        const bool is_telling = CountGuided(guide_texts_[token], row, rest) >= kTellingTokens;
        consider(token, is_telling ? 1 : kSameToken);
      }
    }
    return best;
  }

  // Returns the sequences that `id` continues in the guide. Those with the same text are
  // interchangeable, so those that no token continues yet come first.
  [[nodiscard]] std::vector<Id> ClaimedEnds(std::int32_t id) const {
    const auto found = ends_by_next_id_.find(id);
    if (found == ends_by_next_id_.end()) return {};
    std::vector<Id> ends = found->second;
    std::erase_if(ends, [&](Id end) { return !claims_.contains({end, id}); });
    std::ranges::stable_partition(ends, [this](Id end) { return !has_child_[end]; });
    return ends;
  }

  // Returns the oldest sequence of that length that no token continues or has a claim to, or kNone.
  [[nodiscard]] Id FindFreeEnd(int length) const {
    const auto ends = ends_by_length_.find(length);
    if (ends == ends_by_length_.end()) return kNone;
    const auto found = std::ranges::find_if(ends->second, [this](Id end) {
      if (has_child_[end]) return false;
      return guide_texts_[end] == kNone ||
             std::ranges::none_of(guide_.texts[guide_texts_[end]].next_ids,
                                  [&](std::int32_t id) { return claims_.contains({end, id}); });
    });
    return found == ends->second.end() ? kNone : *found;
  }

  Id Add(Id parent, int row, int column, std::int64_t past, int unmasked_padding) {
    if (parent == kUnseen) {
      ++tree_.orphans;
      return kUnseen;
    }
    const auto index = static_cast<Id>(tree_.tokens.size());
    const std::int32_t id = IdAt(row, column);
    const Id earlier_text = parent == kNone ? 0 : tree_.tokens[parent].text;
    const auto [text, is_new] =
        tree_.following.try_emplace({earlier_text, id}, static_cast<Id>(tree_.texts.size()));
    if (is_new) {
      tree_.texts[earlier_text].next_ids.push_back(id);
      tree_.texts.push_back({.first_token = index});
    }
    const bool is_later_pass = parent != kNone && tree_.tokens[parent].cell.pass != pass_index_;
    began_in_pass_ = parent == kNone || (!is_later_pass && began_in_pass_);
    tree_.tokens.push_back({.cell = {pass_index_, row, column},
                            .id = id,
                            .parent = parent,
                            .text = text->second,
                            .place = LengthAt(parent),
                            .column = past + column,
                            .position = PositionAt(row, column),
                            .is_masked = IsMasked(row, column),
                            .unmasked_padding = parent == kNone
                                                    ? unmasked_padding
                                                    : tree_.tokens[parent].unmasked_padding});
    guide_texts_.push_back(guide_.Follow(GuideTextOf(parent), id));
    if (is_new && guide_texts_.back() != kNone) tokens_by_length_[LengthAt(index)].push_back(index);
    has_child_.push_back(false);
    if (parent != kNone) has_child_[parent] = true;
    ends_.push_back(index);
    return index;
  }

  const TokenRun& run_;
  const TokenTree& guide_;
  const Unlikeness& unlikeness_;
  TokenTree tree_;
  // These two are indexed by token. A token's text in the guide may be kNone.
  std::vector<Id> guide_texts_;
  std::vector<bool> has_child_;
  absl::flat_hash_map<std::int64_t, std::vector<Id>> tokens_by_length_;
  std::vector<Batch> batches_;
  std::vector<Id> ends_;  // Each of these tokens ended a sequence when the pass began.

  Id pass_index_ = 0;
  const TokenPass* pass_ = nullptr;
  bool began_in_pass_ = false;  // The latest token's sequence began in this pass.
  absl::flat_hash_map<std::int32_t, std::vector<Id>> ends_by_next_id_;
  absl::flat_hash_map<int, std::vector<Id>> ends_by_length_;
  absl::flat_hash_map<std::pair<Id, std::int32_t>, double> claims_;  // The key is an end and an id.
};

}  // namespace

std::vector<std::vector<Id>> TokenTree::Sequences() const {
  std::vector<bool> has_child(tokens.size());
  for (const Token& token : tokens) {
    if (token.parent != kNone) has_child[token.parent] = true;
  }
  std::vector<std::vector<Id>> sequences;
  for (Id last = 0; last < tokens.size(); ++last) {
    if (has_child[last]) continue;
    std::vector<Id>& sequence = sequences.emplace_back(tokens[last].place + 1);
    for (Id token = last; token != kNone; token = tokens[token].parent)
      sequence[tokens[token].place] = token;
  }
  std::ranges::sort(sequences);
  return sequences;
}

TokenTree LinkTokens(const TokenRun& run, const TokenTree& guide, const Unlikeness& unlikeness) {
  return TokenLinker(run, guide, unlikeness).Link();
}

}  // namespace tensortap::analysis
