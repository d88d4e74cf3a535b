#include "tools/analysis/tokens/token_alignment.h"

#include <algorithm>
#include <span>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/user_text.h"

namespace tensortap::analysis {
namespace {

// Holds one run's sequences while they are paired.
struct SequenceSide {
  SequenceSide(std::string_view name, const TokenRun& run, TokenTree linked)
      : name(name), run(run), tree(std::move(linked)), sequences(tree.Sequences()) {
    // A warm-up pass repeats one id, and an engine may run it on memory that nothing has written.
    const auto is_dummy = [this](const std::vector<Id>& tokens) { return RepeatsOneId(tokens); };
    if (!std::ranges::all_of(sequences, is_dummy)) dummies = std::erase_if(sequences, is_dummy);
    for (Id index = 0; index < sequences.size(); ++index) {
      for (const Id token : sequences[index]) having_text[tree.tokens[token].text].push_back(index);
    }
    is_paired.resize(sequences.size());
  }

  [[nodiscard]] bool RepeatsOneId(std::span<const Id> tokens) const {
    return std::ranges::all_of(
        tokens, [&](Id token) { return tree.tokens[token].id == tree.tokens[tokens[0]].id; });
  }

  // An engine never feeds a sequence's final token to the model, and may feed padding after it.
  [[nodiscard]] bool EndsAt(Id sequence, std::size_t length) const {
    const std::span rest = std::span(sequences[sequence]).subspan(length);
    return rest.empty() || RepeatsOneId(rest.subspan(1));
  }

  [[nodiscard]] std::int64_t StepOf(Id sequence) const {
    return run.passes[tree.tokens[sequences[sequence][0]].cell.pass].step;
  }

  // Returns how many of its first tokens the sequence shares with any of `other`, and their text.
  [[nodiscard]] std::pair<std::size_t, Id> LongestShared(Id sequence,
                                                         const SequenceSide& other) const {
    std::pair<std::size_t, Id> shared = {0, 0};
    for (const Id token : sequences[sequence]) {
      const Id text = other.tree.Follow(shared.second, tree.tokens[token].id);
      if (!other.having_text.contains(text)) break;
      shared = {shared.first + 1, text};
    }
    return shared;
  }

  std::string_view name;
  const TokenRun& run;
  TokenTree tree;
  std::vector<std::vector<Id>> sequences;
  absl::flat_hash_map<Id, std::vector<Id>> having_text;
  std::vector<bool> is_paired;
  std::size_t dummies = 0;
};

class SequencePairer {
 public:
  SequencePairer(SequenceSide good, SequenceSide bad)
      : good_(std::move(good)), bad_(std::move(bad)) {}

  TokenAlignment Pair() && {
    const std::size_t only_bad = PairEach(bad_, good_);
    const std::size_t only_good = PairEach(good_, bad_);
    std::ranges::sort(matches_);
    for (const auto& [good, bad, length] : matches_) AddPair(good, bad, length);
    if (matches_.empty()) {
      result_.gaps.emplace_back(
          "The runs have no sequence in common. Give both the same token ids. If a model takes ids "
          "as [tokens, batch], record it with --token-axis 0.");
    } else if (only_good > 0 && only_bad > 0) {
      result_.gaps.push_back(
          absl::StrCat("The good run has ", Counted(only_good, "sequence"),
                       " that the bad run lacks, and the bad run has ", only_bad,
                       " that the good run lacks. Give both the same token ids."));
    } else if (only_good + only_bad > 0) {
      result_.notes.push_back(
          absl::StrCat("Not compared: ", Counted(only_good + only_bad, "sequence"),
                       " that only the ", only_good > 0 ? "good" : "bad", " run has."));
    }
    for (const SequenceSide* side : {&good_, &bad_}) {
      if (side->tree.orphans > 0) {
        result_.gaps.push_back(absl::StrCat(
            "The ", side->name, " run has ", Counted(side->tree.orphans, "token"),
            " whose earlier tokens were not recorded. Record every step from the prompt on."));
      }
      if (side->dummies > 0) {
        result_.notes.push_back(
            absl::StrCat("Not compared: ", Counted(side->dummies, "dummy sequence"), " of the ",
                         side->name, " run, with one id throughout."));
      }
    }
    return std::move(result_);
  }

 private:
  // Returns how many of the sequences of `own` are left without a partner.
  std::size_t PairEach(SequenceSide& own, SequenceSide& other) {
    std::size_t lone = 0;
    for (Id sequence = 0; sequence < own.sequences.size(); ++sequence) {
      if (own.is_paired[sequence]) continue;
      const std::pair<std::size_t, Id> shared = own.LongestShared(sequence, other);
      const std::size_t length = shared.first;
      if (length == 0) {
        ++lone;
        continue;
      }
      const std::vector<Id>& candidates = other.having_text.at(shared.second);
      // A run may see one text several times, with other weights each time.
      const Id partner = std::ranges::min(candidates, {}, [&](Id each) {
        return std::tuple(other.LongestShared(each, own).first != length,
                          !other.EndsAt(each, length), other.StepOf(each) != own.StepOf(sequence),
                          other.is_paired[each] ? 1 : 0, each);
      });
      // Another completion of the same prompt is no partner, unless it is the best that either has.
      const bool is_mutual = other.LongestShared(partner, own).first == length;
      if (!is_mutual && own.sequences[sequence].size() > length) {
        ++lone;
        continue;
      }
      own.is_paired[sequence] = true;
      if (is_mutual) other.is_paired[partner] = true;
      const bool is_good = &own == &good_;
      matches_.emplace_back(is_good ? sequence : partner, is_good ? partner : sequence, length);
      if (is_mutual) CheckEnds(std::get<0>(matches_.back()), std::get<1>(matches_.back()), length);
    }
    return lone;
  }

  void CheckEnds(Id good, Id bad, std::size_t length) {
    const std::span good_rest = std::span(good_.sequences[good]).subspan(length);
    const std::span bad_rest = std::span(bad_.sequences[bad]).subspan(length);
    const auto is_padding = [](const SequenceSide& side, std::span<const Id> rest) {
      return rest.size() > 1 && side.RepeatsOneId(rest);
    };
    if (good_.EndsAt(good, length) && bad_.EndsAt(bad, length) &&
        (good_rest.empty() || bad_rest.empty() || is_padding(good_, good_rest) ||
         is_padding(bad_, bad_rest))) {
      return;
    }
    const std::string start =
        absl::StrCat("Sequence ", good, " was compared only up to token ", length - 1);
    result_.gaps.push_back(
        good_rest.empty() || bad_rest.empty()
            ? absl::StrCat(start, ", where the ", good_rest.empty() ? "good" : "bad",
                           " run's ends. Record every step of the generation.")
            : absl::StrCat(start,
                           ", because the runs then have different ids. Let one run score "
                           "the tokens that the other generated."));
  }

  void AddPair(Id good, Id bad, std::size_t length) {
    const std::vector<Id>& goods = good_.sequences[good];
    const std::vector<Id>& bads = bad_.sequences[bad];
    SequencePair pair = {.good_number = static_cast<int>(good),
                         .bad_number = static_cast<int>(bad),
                         .first = result_.tokens.size(),
                         .length = length,
                         .next_id = {}};
    if (bads.size() > length) pair.next_id = bad_.tree.tokens[bads[length]].id;
    if (goods.size() > length) pair.next_id = good_.tree.tokens[goods[length]].id;
    for (std::size_t place = 0; place < length; ++place) {
      const Token& good_token = good_.tree.tokens[goods[place]];
      const Token& bad_token = bad_.tree.tokens[bads[place]];
      result_.tokens.push_back({good_token, bad_token, static_cast<Id>(result_.sequences.size())});
      result_.cells.push_back({good_token.cell, bad_token.cell});
    }
    result_.sequences.push_back(pair);
  }

  SequenceSide good_;
  SequenceSide bad_;
  // Each has a good sequence, a bad one, and how many tokens they share.
  std::vector<std::tuple<Id, Id, std::size_t>> matches_;
  TokenAlignment result_;
};

}  // namespace

TokenAlignment AlignTokens(const TokenRun& good, const TokenRun& bad, const SitePairs& sites) {
  const Unlikeness of_good = [&](const TokenCell& own, const TokenCell& guides) {
    return sites.Unlikeness({own, guides});
  };
  const Unlikeness of_bad = [&](const TokenCell& own, const TokenCell& guides) {
    return sites.Unlikeness({guides, own});
  };
  // Either run may need a guide, so they take turns. The one that is surer of itself guides first.
  TokenTree good_tree = LinkTokens(good, {}, of_good);
  TokenTree bad_tree = LinkTokens(bad, {}, of_bad);
  if (good_tree.guesses <= bad_tree.guesses) bad_tree = LinkTokens(bad, good_tree, of_bad);
  good_tree = LinkTokens(good, bad_tree, of_good);
  bad_tree = LinkTokens(bad, good_tree, of_bad);
  return SequencePairer({"good", good, std::move(good_tree)}, {"bad", bad, std::move(bad_tree)})
      .Pair();
}

}  // namespace tensortap::analysis
