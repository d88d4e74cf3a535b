// Links each of a run's real tokens to the token before it, which may lie in an earlier pass.
//
// A pass's cache, mask and position ids usually tell. But an engine may not show those, or may
// reorder its batch, and they may be the very thing that is wrong. So the other run serves as a
// guide: a link is preferred if it spells one of that run's sequences, and if the rows are alike.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/analysis/tokens/token_run.h"

namespace tensortap::analysis {

struct Token {
  TokenCell cell;
  std::int32_t id = 0;
  Id parent = kNone;
  Id text = kNone;          // This indexes TokenTree::texts.
  int place = 0;            // This many real tokens precede it in its sequence.
  std::int64_t column = 0;  // This counts the padding and the cached columns before it too.
  std::optional<std::int32_t> position;
  bool is_masked = false;  // The mask hides it, but the other run has it.
  // The mask lets its sequence see this many tokens before the first that the other run has.
  int unmasked_padding = 0;
};

// Stands for all the tokens whose sequences have the same ids up to and including them.
struct TokenText {
  Id first_token = kNone;
  std::vector<std::int32_t> next_ids = {};
};

struct TokenTree {
  // Returns the text that `id` makes of `text`, or kNone. Text 0 is the empty one.
  [[nodiscard]] Id Follow(Id text, std::int32_t id) const {
    const auto found = following.find({text, id});
    return found == following.end() ? kNone : found->second;
  }
  // Returns the tokens of each sequence, in the order in which the sequences began.
  [[nodiscard]] std::vector<std::vector<Id>> Sequences() const;

  std::vector<Token> tokens;
  std::vector<TokenText> texts = {{}};
  absl::flat_hash_map<std::pair<Id, std::int32_t>, Id> following;
  std::int64_t guesses = 0;  // The passes themselves did not tell the parents of this many tokens.
  std::int64_t orphans = 0;  // This many tokens continue sequences whose start was not recorded.
};

// Says how unlike a token of this run and a token of the guide are, from 0 to 1.
using Unlikeness = std::function<double(const TokenCell& own, const TokenCell& guides)>;

// `guide` may be empty.
TokenTree LinkTokens(const TokenRun& run, const TokenTree& guide, const Unlikeness& unlikeness);

}  // namespace tensortap::analysis
