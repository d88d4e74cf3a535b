#include "tools/analysis/weights/weight_ties.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tools/analysis/weights/weight_matcher.h"

namespace tensortap::analysis {
namespace {

bool IsHead(std::string_view key) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"lm_head.weight", "lm_head.decoder.weight",
                                              "predictions.decoder.weight", "embed_out.weight",
                                              "output_layer.weight", "proj_out.weight"},
      [&](std::string_view ending) {
        // Diffusion models have a `proj_out` in every block.
        return key.ends_with(ending) && key.find_first_of("0123456789") == std::string_view::npos;
      });
}

bool IsEmbedding(std::string_view key, const Weight& weight) {
  return weight.shape.size() == 2 && !IsHead(key) &&
         (absl::StrContains(key, "embed") || key.ends_with("wte.weight") ||
          key.ends_with("shared.weight"));
}

// The embedding of tokens is the largest one.
const Weight* EmbeddingIn(const WeightSet& set) {
  const Weight* largest = nullptr;
  for (const auto& [key, weight] : set.weights) {
    if (IsEmbedding(key, weight) && (largest == nullptr || weight.shape > largest->shape))
      largest = &weight;
  }
  return largest;
}

const Weight* HeadIn(const WeightSet& set) {
  const auto head =
      std::ranges::find_if(set.weights, [](const auto& each) { return IsHead(each.first); });
  return head == set.weights.end() ? nullptr : &head->second;
}

// Two different tensors are not tied, whatever the config says.
Tying TyingOf(DigestReader& reader, const WeightSet& set) {
  const Weight* const head = HeadIn(set);
  const Weight* const embedding = EmbeddingIn(set);
  if (embedding == nullptr) return Tying::kUnknown;
  // A dump without an output layer may be of the bare model.
  if (head == nullptr && !set.moment.empty()) return Tying::kUnknown;
  if (head != nullptr && MatchOf(reader, *embedding, *head) == Match::kNo) return Tying::kUntied;
  return set.tying == Tying::kUnknown ? Tying::kTied : set.tying;
}

}  // namespace

std::string TiedKeyOf(DigestReader& reader, const WeightSet& set, const std::string& key,
                      Tying of_other_side) {
  const bool ties_head = set.tying != Tying::kUntied && of_other_side != Tying::kUntied;
  const auto may_be_copy = [&](const std::string& name, const Weight& each) {
    // BERT's head has its bias both in itself and in its decoder.
    const bool is_bias_of_head =
        name.ends_with(".bias") &&
        (absl::StrContains(name, "predictions.") || name.starts_with("lm_head.")) &&
        !absl::StrContains(name, "dense") && !absl::StrContainsIgnoreCase(name, "norm");
    return IsEmbedding(name, each) || (ties_head && (IsHead(name) || is_bias_of_head));
  };
  const Weight& weight = set.weights.at(key);
  if (IsHead(key) && !ties_head) return "";
  const bool is_candidate = may_be_copy(key, weight);
  if (weight.tied_to.empty() && !is_candidate) return "";
  for (const auto& [other_key, other] : set.weights) {
    if (other_key == key) continue;
    if (other.name == weight.tied_to || (is_candidate && may_be_copy(other_key, other) &&
                                         MatchOf(reader, other, weight) != Match::kNo))
      return other_key;
  }
  return "";
}

std::optional<WeightFinding> FindChangedTie(DigestReader& reader, const WeightSet& good,
                                            const WeightSet& bad) {
  if (good.tying == Tying::kUntied && bad.tying == Tying::kTied && HeadIn(good) != nullptr &&
      EmbeddingIn(good) != nullptr && (bad.has_config || TyingOf(reader, bad) == Tying::kTied)) {
    const std::string& embedding = EmbeddingIn(good)->name;
    return WeightFinding{
        WeightCause::kTie, HeadIn(good)->name,
        absl::StrCat("is a weight of its own in GOOD, but ",
                     bad.has_config ? "BAD's config" : "BAD", " ties it to `", embedding, "`."),
        embedding};
  }
  if (TyingOf(reader, good) != Tying::kTied || TyingOf(reader, bad) != Tying::kUntied)
    return std::nullopt;
  const Weight* const head = HeadIn(bad);
  const Weight& embedding = *EmbeddingIn(bad);
  // If nothing says that GOOD has an output layer, it may be a model of another kind.
  if (head == nullptr && HeadIn(good) == nullptr && good.tying == Tying::kUnknown &&
      !good.has_config)
    return std::nullopt;
  std::string_view state = "BAD has no weight for it, and its config says not to tie it";
  if (head != nullptr) {
    state = MatchOf(reader, embedding, *head) == Match::kNo
                ? "the two differ in BAD"
                : "BAD has two separate tensors, which training will move apart";
  }
  const Weight* const named = head == nullptr ? HeadIn(good) : head;
  if (named == nullptr) {
    return WeightFinding{WeightCause::kTie, embedding.name,
                         "is also the output layer in GOOD, but BAD's config says not to tie that "
                         "layer, and BAD has no weight for it."};
  }
  return WeightFinding{WeightCause::kTie, named->name,
                       absl::StrCat("is tied to `", embedding.name, "` in GOOD, but ", state, "."),
                       embedding.name};
}

}  // namespace tensortap::analysis
