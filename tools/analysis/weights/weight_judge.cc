#include "tools/analysis/weights/weight_judge.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tools/analysis/weights/weight_causes.h"
#include "tools/analysis/weights/weight_matcher.h"
#include "tools/analysis/weights/weight_ties.h"

namespace tensortap::analysis {
namespace {

// Models make these themselves, and only some versions of a library save them.
bool IsMadeByModel(const Weight& weight) {
  const bool is_mask = weight.shape.size() == 4 && weight.name.ends_with(".bias") &&
                       weight.digest.min == 0 && weight.digest.max == 1;
  const bool is_unused = weight.name.ends_with("final_logits_bias") && weight.digest.norm == 0;
  return is_mask || is_unused ||
         std::ranges::any_of(
             std::initializer_list<std::string_view>{"inv_freq", "masked_bias", "position_ids",
                                                     "token_type_ids"},
             [&](std::string_view ending) { return weight.name.ends_with(ending); });
}

class WeightJudge {
 public:
  WeightJudge(DigestReader& reader, const WeightSet& good, const WeightSet& bad,
              bool ignores_dtypes)
      : reader_(reader),
        good_(good),
        bad_(bad),
        originals_(reader, good),
        ignores_dtypes_(ignores_dtypes) {}

  WeightJudgement Judge() && {
    for (const auto& [key, weight] : bad_.weights) {
      const auto partner = good_.weights.find(key);
      partner == good_.weights.end() ? JudgeExtra(key, weight)
                                     : JudgePair(key, partner->second, weight);
    }
    for (const auto& [key, weight] : good_.weights) {
      if (!bad_.weights.contains(key)) JudgeMissing(key, weight);
    }
    if (std::optional<WeightFinding> tie = FindChangedTie(reader_, good_, bad_))
      AddChangedTie(*std::move(tie));
    return std::move(result_);
  }

 private:
  void JudgePair(const std::string& key, const Weight& good, const Weight& bad) {
    ++result_.compared;
    Match match = MatchOf(reader_, good, bad);
    bool is_narrowed = !IsLossless(good.type, bad.type);
    if (match == Match::kNo && !is_narrowed && good.type != bad.type) {
      match = MatchOf(reader_, bad, good);  // The good side may be the rounded copy.
      is_narrowed = true;
    }
    if (good.type == ElementType::kUnknown || bad.type == ElementType::kUnknown) {
      Leave(bad, "They have a dtype that tensortap can't read.");
    } else if (match == Match::kNo && bad.is_buffer && good.shape == bad.shape) {
      Leave(bad,
            "They are buffers, which the dump describes after a forward pass has changed them.");
    } else if (match == Match::kNo) {
      result_.findings.emplace(key, ExplainWeight(reader_, originals_, good, bad));
    } else if (is_narrowed && !ignores_dtypes_) {
      WeightFinding finding = DtypeFinding(good, bad);
      finding.summary += " If that is intended, add --ignore-dtypes.";
      result_.findings.emplace(key, std::move(finding));
    } else if (match == Match::kPossible && good.digest.sketch && bad.digest.sketch) {
      Leave(bad,
            "They are as close as rounding allows, but a dump can't show whether a smaller update "
            "was lost. Compare a checkpoint of the wider dtype.");
    } else if (match == Match::kPossible) {
      Leave(bad, "The dump has no sketch of the whole tensors, so it can't show their order.");
    } else if (match == Match::kBySketch && (good.is_buffer || bad.is_buffer)) {
      ++result_.by_sketch;
    } else if (match == Match::kBySketch) {
      Leave(bad,
            "Their statistics match, but only a checksum can show that no rows changed places. "
            "Record with --summary-mode md5.");
    }
  }

  void JudgeExtra(const std::string& key, const Weight& weight) {
    if (NeedsNoPartner(key, weight, bad_, good_)) return;
    if (good_.is_partial) return Leave(weight, kNotInModules);
    const Weight* const source = originals_.SourceOf(weight);
    if (source != nullptr) new_names_[source] = weight.name;
    result_.findings.emplace(key, WeightFinding{WeightCause::kExtra, weight.name, "is only in BAD.",
                                                source == nullptr ? "" : source->name});
  }

  void JudgeMissing(const std::string& key, const Weight& weight) {
    if (NeedsNoPartner(key, weight, good_, bad_)) return;
    WeightFinding finding{WeightCause::kMissing, weight.name, "is missing from BAD."};
    if (const auto renamed = new_names_.find(&weight); renamed != new_names_.end()) {
      finding.partner = renamed->second;
      absl::StrAppend(&finding.summary, " Its values are in `", finding.partner,
                      "`. If that name is intended, give it with --map.");
    } else if (bad_.is_partial) {
      return Leave(weight, kNotInModules);
    }
    result_.findings.emplace(key, std::move(finding));
  }

  bool NeedsNoPartner(const std::string& key, const Weight& weight, const WeightSet& own,
                      const WeightSet& other) {
    const std::string tied = TiedKeyOf(reader_, own, key, other.tying);
    const bool is_of_base_model = other.is_adapter && !own.is_adapter && !weight.is_trained &&
                                  !absl::StrContains(weight.name, "lora_") &&
                                  !absl::StrContains(weight.name, "modules_to_save");
    // A dump has the buffers that are never saved, too. One that BAD should have saved is missing.
    const bool is_unsaved = weight.is_buffer && !weight.name.ends_with("running_mean") &&
                            !weight.name.ends_with("running_var");
    const bool is_excused = IsMadeByModel(weight) || is_unsaved || is_of_base_model ||
                            (!tied.empty() && HasAnyNameOf(own, tied, other));
    if (is_excused) result_.excused.push_back(weight.name);
    return is_excused;
  }

  // Several names may be tied, and the other side needs only one of them.
  bool HasAnyNameOf(const WeightSet& own, const std::string& key, const WeightSet& other) {
    const Weight& weight = own.weights.at(key);
    return std::ranges::any_of(own.weights, [&](const auto& each) {
      return other.weights.contains(each.first) &&
             MatchOf(reader_, each.second, weight) != Match::kNo;
    });
  }

  // The tie explains whatever else was found about the output layer.
  void AddChangedTie(WeightFinding tie) {
    std::erase_if(result_.findings,
                  [&](const auto& each) { return each.second.parameter == tie.parameter; });
    std::erase(result_.excused, tie.parameter);
    const std::string key = tie.parameter;
    result_.findings.insert_or_assign(key, std::move(tie));
  }

  void Leave(const Weight& weight, std::string_view why) {
    result_.unjudged[std::string(why)].push_back(weight.name);
  }

  static constexpr std::string_view kNotInModules =
      "A dump of a step that doesn't train has only the parameters of the modules that were "
      "called.";

  DigestReader& reader_;
  const WeightSet& good_;
  const WeightSet& bad_;
  WeightsByValue originals_;
  bool ignores_dtypes_;
  std::map<const Weight*, std::string> new_names_;
  WeightJudgement result_;
};

}  // namespace

WeightJudgement JudgeWeights(DigestReader& reader, const WeightSet& good, const WeightSet& bad,
                             bool ignores_dtypes) {
  return WeightJudge(reader, good, bad, ignores_dtypes).Judge();
}

}  // namespace tensortap::analysis
