#include "tools/analysis/compare/blame.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tools/analysis/compare/distance.h"

namespace tensortap::analysis {
namespace {

constexpr int kLongestChain = 32;

Evidence EvidenceAt(const Alignment& alignment, Id call, SlotPair pair) {
  const Dump& good = alignment.good.dump;
  const Dump& bad = alignment.bad.dump;
  return {.call = bad.NameOf(call),
          .slot = pair.bad != kNone ? bad.PathAt(pair.bad) : good.PathAt(pair.good),
          .good = pair.good == kNone ? "not given" : DescribeValue(good, pair.good),
          .bad = pair.bad == kNone ? "not given" : DescribeValue(bad, pair.bad)};
}

Finding FindingAt(const Alignment& alignment, Id call, Cause cause, std::string summary) {
  Finding finding;
  finding.cause = cause;
  finding.summary = std::move(summary);
  finding.place = Place::Of(alignment.bad.dump, call);
  if (const Id partner = alignment.bad.partners[call]; partner != kNone)
    finding.partner = Place::Of(alignment.good.dump, partner);
  return finding;
}

// Follows the slot's value back through unpaired calls, and returns the earliest that does more
// than move data. Returns kNone if no unpaired call produced the value.
Id UnpairedSourceOf(const Side& side, Id slot) {
  const auto unpaired_producer = [&](Id of, std::uint32_t before) {
    const Id producer = side.flow.ProducerAt(of);
    return producer != kNone && side.IsUnpaired(producer) &&
                   side.dump.calls[producer].begin < before
               ? producer
               : kNone;
  };
  Id call = unpaired_producer(slot, kNone);
  Id best = call;
  for (int length = 0; call != kNone && length < kLongestChain; ++length) {
    const Operator& op = side.flow.OperatorAt(call);
    if (!op.only_moves || side.flow.OperatorAt(best).only_moves) best = call;
    const Id user = std::exchange(call, kNone);
    for (const Id input : side.dump.SlotsOf(user)) {
      if (call == kNone && !side.dump.IsOutputAt(input) && side.dump.IsTensorAt(input))
        call = unpaired_producer(input, side.dump.calls[user].begin);
    }
  }
  return best;
}

std::string OriginOf(const Side& side, Id slot) {
  const Id producer = side.flow.ProducerAt(slot);
  return producer == kNone ? "no recorded call" : side.dump.NameOf(producer);
}

std::optional<Finding> BlameUnpairedCalls(const Alignment& alignment, Id missing, Id extra) {
  if (extra != kNone && missing != kNone) {
    Finding finding =
        FindingAt(alignment, extra, Cause::kReplaced,
                  absl::StrCat("The good run calls ", alignment.good.dump.NameOf(missing),
                               " instead of this call, and gets a different result."));
    finding.partner = Place::Of(alignment.good.dump, missing);
    return finding;
  }
  if (extra != kNone) return UnpairedCallFinding(alignment, alignment.bad, extra);
  if (missing != kNone) return UnpairedCallFinding(alignment, alignment.good, missing);
  return std::nullopt;
}

std::optional<Finding> BlameUnpairedSource(const Alignment& alignment, SlotPair slots) {
  return BlameUnpairedCalls(alignment, UnpairedSourceOf(alignment.good, slots.good),
                            UnpairedSourceOf(alignment.bad, slots.bad));
}

// Returns an unpaired forward call that adds to the slot's gradient, as an extra loss term does, or
// kNone.
Id UnpairedContributorTo(const Side& side, Id call, Id slot) {
  for (const Id backward : side.flow.ContributorsTo(call, slot)) {
    if (side.IsUnpaired(side.dump.calls[backward].twin)) return side.dump.calls[backward].twin;
  }
  return kNone;
}

// Returns the first unpaired call that ran before the optimizer's `call` in another region, such as
// gradient clipping, or kNone.
Id UnpairedCallBeforeOptimizer(const Side& side, Id call) {
  for (const auto [earlier, is_end] : side.dump.events) {
    if (earlier == call) break;
    if (side.IsUnpaired(earlier) && side.flow.IsInOptimizer(earlier) &&
        side.dump.calls[earlier].parent != side.dump.calls[call].parent)
      return earlier;
  }
  return kNone;
}

Finding BlameInput(const Alignment& alignment, const Suspicion& suspicion) {
  const auto [good_slot, bad_slot] = suspicion.slots;
  if (alignment.bad.dump.slots[bad_slot].role == Role::kParameter) {
    Finding finding = FindingAt(
        alignment, suspicion.call, Cause::kParameter,
        absl::StrCat("Its parameter `",
                     absl::StripPrefix(alignment.bad.dump.PathAt(bad_slot), "parameters."),
                     "` differs between the runs."));
    finding.hint = "Check how the weights are initialised or loaded.";
    return finding;
  }
  if (std::optional<Finding> unpaired = BlameUnpairedSource(alignment, suspicion.slots))
    return *unpaired;
  const bool is_in_optimizer = alignment.bad.flow.IsInOptimizer(suspicion.call);
  if (is_in_optimizer) {
    const Id missing =
        UnpairedCallBeforeOptimizer(alignment.good, alignment.bad.partners[suspicion.call]);
    const Id extra = UnpairedCallBeforeOptimizer(alignment.bad, suspicion.call);
    if (std::optional<Finding> unpaired = BlameUnpairedCalls(alignment, missing, extra))
      return *unpaired;
  }
  Finding finding = FindingAt(alignment, suspicion.call, Cause::kInput,
                              absl::StrCat("Its input `", alignment.bad.dump.PathAt(bad_slot),
                                           "` differs between the runs."));
  const std::string good_origin = OriginOf(alignment.good, good_slot);
  const std::string bad_origin = OriginOf(alignment.bad, bad_slot);
  finding.hint =
      good_origin == bad_origin && alignment.bad.flow.ProducerAt(bad_slot) == kNone
          ? "No recorded call produced that tensor. Check the input data, constants such as masks, "
            "and any code that slices the tensor or writes to it in place."
          : absl::StrCat("That tensor comes from ", good_origin, " in the good run, and from ",
                         bad_origin, " in the bad run.");
  if (is_in_optimizer)
    finding.hint +=
        " Check that both runs clear, accumulate, reduce and scale their gradients in the same "
        "way.";
  return finding;
}

Finding BlameOutput(const Alignment& alignment, const Suspicion& suspicion) {
  if (alignment.bad.dump.calls[suspicion.call].is_module) {
    if (std::optional<Finding> unpaired = BlameUnpairedSource(alignment, suspicion.slots))
      return *unpaired;
  }
  std::vector<SlotPair> pairs;
  alignment.PairSlots(suspicion.call, pairs);
  if (const auto argument = FindArgumentDifference(alignment, suspicion.call, pairs, 1e-7)) {
    Finding finding = FindingAt(alignment, suspicion.call, Cause::kArguments,
                                "Its non-tensor arguments differ between the runs.");
    finding.evidence.push_back(EvidenceAt(alignment, suspicion.call, argument->slots));
    return finding;
  }
  Finding finding = FindingAt(alignment, suspicion.call, Cause::kOutput,
                              "Its inputs agree between the runs, but its outputs differ.");
  finding.input_error = suspicion.input_error;
  const Operator& op = alignment.bad.flow.OperatorAt(suspicion.call);
  if (op.is_random)
    finding.hint =
        "This call draws random numbers. Call seed_all() in both runs, with rm_dropout=True if the "
        "devices differ.";
  if (op.is_collective)
    finding.hint =
        "If some ranks were not recorded, the difference may have come from one of them.";
  return finding;
}

// Explains a gradient that no recorded call produced. Autograd has nodes that no record shows, and
// it sums gradients between records.
std::optional<Finding> BlameUnrecordedGradient(const Alignment& alignment,
                                               const Suspicion& suspicion) {
  const Dump& bad = alignment.bad.dump;
  const Id slot = suspicion.slots.bad;
  if (!bad.calls[suspicion.call].is_gradient() ||
      (bad.IsOutputAt(slot) && !bad.calls[suspicion.call].is_module))
    return std::nullopt;
  if (std::optional<Finding> cut = FindGradientCut(alignment)) return cut;
  const Id missing = UnpairedContributorTo(alignment.good, alignment.bad.partners[suspicion.call],
                                           suspicion.slots.good);
  const Id extra = UnpairedContributorTo(alignment.bad, suspicion.call, slot);
  if (std::optional<Finding> unpaired = BlameUnpairedCalls(alignment, missing, extra))
    return unpaired;
  const Id producer = alignment.bad.flow.ProducerAt(slot);
  if ((producer != kNone && !bad.calls[producer].is_module) ||
      UnpairedSourceOf(alignment.good, suspicion.slots.good) != kNone)
    return std::nullopt;
  const Id source = alignment.bad.flow.HiddenSourceOf(suspicion.call, slot);
  if (source == kNone) return std::nullopt;
  return FindingAt(
      alignment, source, Cause::kOutput,
      "It receives the same gradient in both runs, but the gradient that it computes differs.");
}

}  // namespace

Finding UnpairedCallFinding(const Alignment& alignment, const Side& side, Id call) {
  const bool is_extra = &side == &alignment.bad;
  Finding finding;
  finding.cause = is_extra ? Cause::kExtra : Cause::kMissing;
  finding.summary =
      is_extra ? "Only the bad run makes this call." : "Only the good run makes this call.";
  finding.place = Place::Of(side.dump, call);
  finding.place.step = alignment.bad.dump.step;
  finding.place.rank = alignment.bad.dump.rank;
  return finding;
}

std::optional<Finding> FindGradientCut(const Alignment& alignment) {
  const Dump& good = alignment.good.dump;
  const Dump& bad = alignment.bad.dump;
  std::vector<SlotPair> pairs;
  for (const auto [call, is_end] : bad.events) {
    if (bad.calls[call].phase != Phase::kForward ||
        alignment.bad.partners[call] >= good.record_count)
      continue;
    alignment.PairSlots(call, pairs);
    for (const auto [a, b] : pairs) {
      if (a == kNone || b == kNone || bad.IsOutputAt(b) != is_end) continue;
      const std::optional<bool> wanted = good.slots[a].requires_grad;
      if (!wanted || bad.slots[b].requires_grad.value_or(*wanted) == *wanted) continue;
      return FindingAt(alignment, call, Cause::kNoGradient,
                       absl::StrCat("Its ", bad.PathAt(b), " requires a gradient only in the ",
                                    *wanted ? "good" : "bad", " run."));
    }
  }
  return std::nullopt;
}

Finding Blame(const Alignment& alignment, const Suspicion& suspicion) {
  const Dump& good = alignment.good.dump;
  const Dump& bad = alignment.bad.dump;
  const auto [good_slot, bad_slot] = suspicion.slots;
  if (bad_slot == kNone || !bad.IsTensorAt(bad_slot)) {
    Finding finding = BlameOutput(alignment, suspicion);
    finding.event = bad.calls[suspicion.call].end;
    return finding;
  }
  const bool is_output = bad.IsOutputAt(bad_slot);
  std::optional<Finding> hidden = BlameUnrecordedGradient(alignment, suspicion);
  Finding finding = hidden      ? *std::move(hidden)
                    : is_output ? BlameOutput(alignment, suspicion)
                                : BlameInput(alignment, suspicion);
  Evidence& evidence =
      finding.evidence.emplace_back(EvidenceAt(alignment, suspicion.call, suspicion.slots));
  if (suspicion.distance.kind == Distance::Kind::kNumbers)
    evidence.error = suspicion.distance.relative;
  evidence.allowed = suspicion.allowed;
  evidence.pattern = PatternOf(good.ValueAt(good_slot), bad.ValueAt(bad_slot), bad.FormAt(bad_slot),
                               suspicion.distance);
  if (suspicion.distance.kind == Distance::Kind::kDtype)
    finding.hint = "If the runs are meant to differ in precision, add --ignore-dtypes.";
  if (suspicion.reaches != kNone && suspicion.reaches != suspicion.call)
    finding.reaches = bad.NameOf(suspicion.reaches);
  finding.event = is_output ? bad.calls[suspicion.call].end : bad.calls[suspicion.call].begin;
  return finding;
}

}  // namespace tensortap::analysis
