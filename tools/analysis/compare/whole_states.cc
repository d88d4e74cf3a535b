#include "tools/analysis/compare/whole_states.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/user_text.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/dumps/tensor_sum.h"
#include "tools/analysis/explain/drafts.h"

namespace tensortap::analysis {
namespace {

// Returns whether another parameter has the same weight and the same gradient, and has a partner.
bool IsCopyOfPairedWeight(const Side& side, const ParameterState& copy) {
  const auto are_replicas = [&](Id a, Id b) {
    return a != kNone && b != kNone && side.dump.ValueAt(a).has(Value::kHasSketch) &&
           side.dump.ValueAt(a).norm > 0 &&
           side.dump.ValueAt(a).form == side.dump.ValueAt(b).form &&
           AreReplicas(side.dump.ValueAt(a), side.dump.ValueAt(b));
  };
  return std::ranges::any_of(side.state.parameters(), [&](const ParameterState& each) {
    return side.partners[each.entry] != kNone && are_replicas(copy.weight, each.weight) &&
           are_replicas(copy.gradient, each.gradient);
  });
}

// Sorts the entries of one run's parameters that have no partner.
struct Unpaired {
  explicit Unpaired(const Side& side) {
    for (const ParameterState& each : side.state.parameters()) {
      if (side.partners[each.entry] != kNone) continue;
      (IsCopyOfPairedWeight(side, each) ? copies : others).push_back(each.entry);
    }
  }

  std::vector<Id> copies;
  std::vector<Id> others;
};

// Empties the entries of the copies, and adds a gap if FSDP has flattened the other parameters.
void SettleUnpaired(Dump& dump, const Unpaired& unpaired, std::vector<std::string>& gaps) {
  for (const Id entry : unpaired.copies) dump.calls[entry].slot_count = 0;
  const auto is_flat = [&](Id entry) { return SubjectOf(dump, entry).ends_with("_flat_param"); };
  if (std::ranges::none_of(unpaired.others, is_flat)) return;
  gaps.emplace_back(
      "The first version of FSDP keeps the weights in flat parameters, which can't be compared "
      "with another layout's. Record both runs with one layout, or shard with FSDP2.");
}

std::string GapAboutStage(std::string_view run) {
  return absl::StrCat("The ", run,
                      " run lacks some ranks and some parameters, so its layers can't be "
                      "identified. Record every rank.");
}

std::string GapAboutPieces(const Dump& dump, const std::vector<Id>& entries) {
  return absl::StrCat(
      Counted(entries.size(), "parameter"), ", such as `", SubjectOf(dump, entries.front()),
      "`, could not be compared, because the dumps don't say how the ranks' pieces fit together. "
      "That happens with the first version of FSDP, and with weights that are split by hand. "
      "Record both runs with one layout, or shard with FSDP2 or DTensors.");
}

struct Inequality {
  // A weight that differs explains a gradient that does, and a gradient explains the rest.
  [[nodiscard]] int Precedence() const {
    return replicas.path == "weight" ? 0 : replicas.path == "gradient" ? 1 : 2;
  }

  Id entry;  // This is the bad run's entry.
  std::string_view run;
  UnequalReplicas replicas;
};

Finding Explain(const Alignment& alignment, const std::vector<Inequality>& all) {
  const Inequality first = std::ranges::min(all, {}, &Inequality::Precedence);
  const auto count = static_cast<std::size_t>(
      std::ranges::count(all, first.Precedence(), &Inequality::Precedence));
  const std::string_view name = SubjectOf(alignment.bad.dump, first.entry);
  const std::string ranks =
      absl::StrCat("ranks ", first.replicas.other_rank, " and ", first.replicas.rank);
  const std::string more = count > 1 ? " and " + Counted(count - 1, "more parameter") : "";
  Finding finding = FindingAt(alignment, first.entry, Cause::kUpdate, "");
  if (first.replicas.path == "gradient") {
    finding.cause = Cause::kGradient;
    finding.summary =
        count > 1 ? absl::StrCat("The gradients were not averaged across ranks in the ", first.run,
                                 " run: ", ranks, " have their own for `", name, "`", more, ".")
                  : absl::StrCat("In the ", first.run, " run, the gradient of `", name,
                                 "` differs between ", ranks,
                                 ". It was not averaged across ranks, or was changed afterwards.");
  } else {
    const bool is_weight = first.replicas.path == "weight";
    if (is_weight) finding.cause = Cause::kParameter;
    finding.summary = absl::StrCat(
        "In the ", first.run, " run, ", ranks, " should be replicas, but their ",
        is_weight ? "weights" : "optimizers' results", " differ for `", name, "`", more, ".");
  }
  finding.parameter = name;
  if (first.run == "bad") finding.place.rank = first.replicas.rank;
  finding.event = first.Precedence() < 2 ? 0 : finding.event;
  return finding;
}

bool HaveOneShape(const Dump& good, Id good_entry, const Dump& bad, Id bad_entry) {
  const Id a = good.FindSlot(good_entry, "weight");
  const Id b = bad.FindSlot(bad_entry, "weight");
  return a == kNone || b == kNone || good.FormAt(a).shape == bad.FormAt(b).shape;
}

}  // namespace

Reconciliation Reconcile(WholeState& good, WholeState& bad, const Mapping& mapping) {
  if (!good.is_parallel && !bad.is_parallel) return {};
  const Alignment alignment(*good.dump, *bad.dump, mapping);
  const Unpaired only_good(alignment.good);
  const Unpaired only_bad(alignment.bad);
  const bool good_lacks_some = !only_bad.others.empty();
  const bool bad_lacks_some = !only_good.others.empty();
  // Without an earlier stage of a pipeline, nothing tells which layers a later stage has.
  const bool bad_lacks_stage = bad.lacks_ranks && bad_lacks_some;
  const bool lacks_stage = bad_lacks_stage || (good.lacks_ranks && good_lacks_some);
  std::vector<Id> pieces;
  std::vector<Inequality> inequalities;
  for (const ParameterState& each : alignment.bad.state.parameters()) {
    const Id partner = alignment.bad.partners[each.entry];
    if (partner == kNone) continue;
    const bool varies_in_good = good.unequal.contains(partner);
    const bool varies_in_bad = bad.unequal.contains(each.entry);
    // Ranks may use one name for different parameters, as they do for their local experts.
    const bool is_ambiguous =
        varies_in_good ? varies_in_bad || good_lacks_some : varies_in_bad && bad_lacks_some;
    if (lacks_stage || is_ambiguous || !HaveOneShape(*good.dump, partner, *bad.dump, each.entry)) {
      pieces.push_back(each.entry);
    } else if (varies_in_good) {
      inequalities.push_back({each.entry, "good", good.unequal.at(partner)});
    } else if (varies_in_bad) {
      inequalities.push_back({each.entry, "bad", bad.unequal.at(each.entry)});
    }
  }

  Reconciliation result;
  if (!inequalities.empty()) result.unequal_replicas = Explain(alignment, inequalities);
  if (lacks_stage) {
    result.gaps.push_back(GapAboutStage(bad_lacks_stage ? "bad" : "good"));
  } else if (!pieces.empty()) {
    result.gaps.push_back(GapAboutPieces(*bad.dump, pieces));
  }
  SettleUnpaired(*good.dump, only_good, result.gaps);
  SettleUnpaired(*bad.dump, only_bad, result.gaps);
  for (const Id entry : pieces) {
    good.dump->calls[alignment.bad.partners[entry]].slot_count = 0;
    bad.dump->calls[entry].slot_count = 0;
  }
  return result;
}

}  // namespace tensortap::analysis
