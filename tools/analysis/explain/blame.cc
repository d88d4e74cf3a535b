#include "tools/analysis/explain/blame.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/formats/dump/reader/training_state.h"
#include "common/formats/manifest/stored_manifest.h"
#include "tools/analysis/explain/compiled_code.h"
#include "tools/analysis/explain/drafts.h"
#include "tools/analysis/explain/omissions.h"
#include "tools/analysis/flow/inferred_flow.h"
#include "tools/analysis/judge/arguments.h"
#include "tools/analysis/judge/precision.h"

namespace tensortap::analysis {
namespace {

constexpr int kLongestChain = 32;

// Returns the call that made the tensor, or kNone. It prefers one that has no partner.
Id ProducerOf(const Side& side, Id slot) {
  const std::span<const Edge> edges = side.dump.EdgesAt(slot);
  const auto found =
      std::ranges::find_if(edges, [&](Edge edge) { return side.IsUnpaired(edge.call); });
  return found != edges.end() ? found->call : edges.empty() ? kNone : edges.back().call;
}

Id FirstInputWithProducer(const Side& side, Id call, bool must_be_unpaired) {
  for (const Id input : side.dump.SlotsOf(call)) {
    if (side.dump.IsOutputAt(input) || side.flow.IsUnread(call, input)) continue;
    const Id producer = ProducerOf(side, input);
    if (producer != kNone && (!must_be_unpaired || side.IsUnpaired(producer))) return input;
  }
  return kNone;
}

// Returns the input of the view that made the slot, if the view has no statistics, or else kNone.
Id ViewedBy(const Side& side, Id slot) {
  const std::span<const Edge> edges = side.dump.EdgesAt(slot);
  if (edges.size() != 1 || edges[0].slot == kNone || side.dump.IsMeasuredAt(edges[0].slot))
    return kNone;
  return side.dump.calls[edges[0].call].first_slot;
}

// Follows the tensor back through unpaired calls, and returns the earliest that does more than move
// data. Returns kNone if no unpaired call made the tensor.
Id UnpairedSourceOf(const Side& side, Id slot) {
  Id best = kNone;
  for (int length = 0; slot != kNone && length < kLongestChain; ++length) {
    const Id call = ProducerOf(side, slot);
    if (call == kNone) break;
    if (!side.IsUnpaired(call)) {
      slot = ViewedBy(side, slot);
      continue;
    }
    // The calls inside a function are that function's own affair.
    if (side.dump.calls[call].family == Family::kFunction) return call;
    const auto only_moves = [&](Id each) {
      return side.flow.OperatorAt(each).only_moves || side.flow.OperatorAt(each).name == "data";
    };
    if (best == kNone || !only_moves(call) || only_moves(best)) best = call;
    slot = FirstInputWithProducer(side, call, /*must_be_unpaired=*/true);
  }
  return best;
}

// A call that one run lacks may merely have been filtered out.
bool RecordsEveryCall(const Dump& dump) {
  return dump.manifest == nullptr ||
         (dump.manifest->filters.list.empty() && dump.manifest->filters.scope.empty() &&
          dump.manifest->filters.risk_level.empty() && dump.manifest->missing.empty());
}

std::optional<Finding> BlameUnpairedCalls(const Alignment& alignment, Id missing, Id extra) {
  if (!RecordsEveryCall(alignment.bad.dump)) missing = kNone;
  if (!RecordsEveryCall(alignment.good.dump)) extra = kNone;
  if (extra != kNone && missing != kNone) {
    Finding finding =
        FindingAt(alignment, extra, Cause::kReplaced,
                  absl::StrCat("The good run calls ", alignment.good.dump.NameOf(missing),
                               " instead of this call, and gets a different result."));
    finding.partner = Place::Of(alignment.good.dump, missing);
    return finding;
  }
  if (extra == kNone && missing == kNone) return std::nullopt;
  const Side& side = extra != kNone ? alignment.bad : alignment.good;
  return UnpairedCallFinding(alignment, side,
                             side.dump.ForwardOf(extra != kNone ? extra : missing));
}

// torch's modules pass these settings by position. Each key has the API and the slot's path.
constexpr std::pair<std::string_view, std::string_view> kPositionalSettings[] = {
    {"Functional.layer_norm input.4", "eps"},      {"Functional.group_norm input.4", "eps"},
    {"Functional.rms_norm input.3", "eps"},        {"Functional.batch_norm input.5", "training"},
    {"Functional.batch_norm input.6", "momentum"}, {"Functional.batch_norm input.7", "eps"},
    {"Functional.dropout input.1", "p"},           {"Functional.dropout input.2", "training"}};

// Returns "`eps`" for the path "input.eps", and "number 2" for "input.1".
std::string ArgumentName(std::string_view api, std::string_view path) {
  for (const auto& [key, name] : kPositionalSettings) {
    if (key == absl::StrCat(api, " ", path)) return absl::StrCat("`", name, "`");
  }
  absl::ConsumePrefix(&path, "input.");
  int position = 0;
  return absl::SimpleAtoi(path.substr(0, path.find('.')), &position)
             ? absl::StrCat("number ", position + 1)
             : absl::StrCat("`", path, "`");
}

std::optional<Finding> BlameArguments(const Alignment& alignment, Id call) {
  std::vector<SlotPair> pairs;
  alignment.PairSlots(call, pairs);
  const auto argument = FindArgumentDifference(alignment, call, pairs, 0);
  if (!argument) return std::nullopt;
  const Evidence evidence = EvidenceAt(alignment, call, argument->slots);
  Finding finding = FindingAt(
      alignment, call, Cause::kArguments,
      absl::StrCat("Its argument ", ArgumentName(alignment.bad.dump.StemOf(call), evidence.slot),
                   " is ", Contrast(alignment, argument->slots), "."));
  finding.evidence.push_back(evidence);
  return finding;
}

// A view has no statistics, so other indices show only in the call that reads it.
std::optional<Finding> BlameView(const Alignment& alignment, Id slot) {
  std::optional<Finding> earliest;
  for (int length = 0; length < kLongestChain; ++length) {
    const Id viewed = ViewedBy(alignment.bad, slot);
    if (viewed == kNone) break;
    const Id view = alignment.bad.dump.EdgesAt(slot)[0].call;
    if (alignment.IsPaired(view)) {
      if (auto finding = BlameArguments(alignment, alignment.bad.dump.ForwardOf(view)))
        earliest = std::move(finding);
    }
    slot = viewed;
  }
  return earliest;
}

void HintAtTf32(const Alignment& alignment, Id call, const Suspicion& suspicion, Finding& finding) {
  const Operator& op = alignment.bad.flow.OperatorAt(call);
  const bool uses_tf32 = UsesTf32(alignment.bad.dump, IsConvolution(op));
  const double most = kVanishing * EpsilonOf(ElementType::kFloat16);
  if ((op.effect != Effect::kProduct && !suspicion.is_opaque) ||
      suspicion.distance.error() > most || !uses_tf32 ||
      UsesTf32(alignment.good.dump, IsConvolution(op)))
    return;
  finding.cause = Cause::kSetting;
  finding.summary = "TF32 (on Ascend, HF32) is on only in the bad run, so this call keeps 11 bits.";
  finding.hint = "Turn it off, or add --ignore-dtypes to allow it.";
}

Finding BlameKernel(const Alignment& alignment, Id call, const Suspicion& suspicion) {
  const bool is_gradient = alignment.bad.dump.calls[call].is_gradient();
  Finding finding = FindingAt(
      alignment, call, Cause::kOutput,
      is_gradient
          ? "It receives the same gradient in both runs, but the gradient that it computes differs."
          : "Its inputs agree between the runs, but its outputs differ.");
  const bool has_buffer = call == suspicion.call;
  finding.place = Place::Of(alignment.bad.dump, call, has_buffer ? suspicion.slots.bad : kNone);
  finding.input_error = suspicion.input_error;
  const Operator& op = alignment.bad.flow.OperatorAt(call);
  if (op.is_random && !is_gradient) {
    finding.hint =
        "This call draws random numbers. Call seed_all() in both runs, with rm_dropout=True if the "
        "devices differ.";
  }
  if (op.is_collective)
    finding.hint =
        "If some ranks were not recorded, the difference may have come from one of them.";
  HintAtTf32(alignment, call, suspicion, finding);
  return finding;
}

// Returns an unpaired forward call that adds to the slot's gradient, as an extra loss term does, or
// kNone.
Id UnpairedContributorTo(const Side& side, Id call, Id slot) {
  for (const Id backward : ContributorsTo(side.dump, call, slot)) {
    if (side.IsUnpaired(side.dump.calls[backward].twin)) return side.dump.calls[backward].twin;
  }
  return kNone;
}

// An API's backward record shows only its last autograd node, and autograd sums gradients between
// records. So a gradient often shows first in the call that receives it.
std::optional<Finding> BlameSenderOfGradient(const Alignment& alignment,
                                             const Suspicion& suspicion) {
  const Dump& bad = alignment.bad.dump;
  const auto [good_slot, bad_slot] = suspicion.slots;
  const std::span<const Edge> edges = bad.EdgesAt(bad_slot);
  const auto hidden = std::ranges::find_if(edges, [&](Edge edge) {
    return edge.slot == kNone && edge.call < bad.record_count && bad.calls[edge.call].is_gradient();
  });
  if (hidden != edges.end()) return BlameKernel(alignment, hidden->call, suspicion);
  if (!edges.empty() || !bad.calls[suspicion.call].is_gradient()) return std::nullopt;
  const Id partner = alignment.bad.partners[suspicion.call];
  if (std::optional<Finding> unpaired =
          BlameUnpairedCalls(alignment, UnpairedContributorTo(alignment.good, partner, good_slot),
                             UnpairedContributorTo(alignment.bad, suspicion.call, bad_slot)))
    return unpaired;
  const Id source = HiddenSourceOf(alignment.bad.flow, suspicion.call, bad_slot);
  if (source == kNone) return std::nullopt;
  return BlameKernel(alignment, source, suspicion);
}

// Returns the path under which a model was given this tensor, or an empty string.
std::string_view PathAmongModelInputs(const Dump& dump, Id slot) {
  for (int length = 0; length < kLongestChain && !dump.EdgesAt(slot).empty(); ++length)
    slot = dump.calls[dump.EdgesAt(slot)[0].call].first_slot;
  for (const Id entry : EntriesOf(dump)) {
    if (EntryKindOf(dump, entry) != EntryKind::kInput || slot >= dump.slots.size()) continue;
    for (const Id each : dump.SlotsOf(entry)) {
      if (dump.slots[each].value == dump.slots[slot].value) return dump.PathAt(each);
    }
  }
  return {};
}

// Returns the name of the buffer that has the slot's statistics, or an empty string.
std::string_view BufferNameOf(const Dump& dump, Id slot) {
  const Value& value = dump.ValueAt(slot);
  for (const Id entry : EntriesOf(dump)) {
    if (EntryKindOf(dump, entry) != EntryKind::kBuffer || dump.calls[entry].slot_count == 0)
      continue;
    const Id first = dump.calls[entry].first_slot;
    if (dump.FormAt(first).elements == dump.FormAt(slot).elements &&
        dump.ValueAt(first).max == value.max && dump.ValueAt(first).min == value.min)
      return SubjectOf(dump, entry);
  }
  return {};
}

// A view's input has no statistics, so this looks for a buffer of that shape that differs as well.
std::string_view ViewedBufferOf(const Alignment& alignment, const Suspicion& suspicion) {
  const Dump& bad = alignment.bad.dump;
  Id base = kNone;
  Id slot = ViewedBy(alignment.bad, suspicion.slots.bad);
  for (int length = 0; slot != kNone && length < kLongestChain; ++length) {
    base = slot;
    slot = ViewedBy(alignment.bad, base);
  }
  if (base == kNone || !bad.EdgesAt(base).empty()) return {};
  for (const Id entry : EntriesOf(bad)) {
    if (EntryKindOf(bad, entry) != EntryKind::kBuffer || !alignment.IsPaired(entry)) continue;
    const SlotPair pair = {alignment.good.dump.FindSlot(alignment.bad.partners[entry], "value"),
                           bad.FindSlot(entry, "value")};
    if (alignment.AreTensors(pair) && bad.FormAt(pair.bad).shape == bad.FormAt(base).shape &&
        DistanceBetween(alignment.good.dump, pair.good, bad, pair.bad, true).error() >
            suspicion.allowed)
      return SubjectOf(bad, entry);
  }
  return {};
}

std::string OriginOf(const Side& side, Id slot) {
  const Sources sources = side.flow.SourcesOf(slot);
  return sources.empty() ? "no recorded call" : side.dump.NameOf(sources.back().edge.call);
}

Finding BlameOutsideTensor(const Alignment& alignment, const Suspicion& suspicion) {
  const Dump& bad = alignment.bad.dump;
  const Id slot = suspicion.slots.bad;
  const std::string subject = absl::StrCat("Its input `", bad.PathAt(slot), "`");
  std::string_view buffer = BufferNameOf(bad, slot);
  if (buffer.empty()) buffer = ViewedBufferOf(alignment, suspicion);
  Finding finding = FindingAt(alignment, suspicion.call, Cause::kInput, "");
  if (const std::string_view path = PathAmongModelInputs(bad, slot); !path.empty()) {
    finding.summary = absl::StrCat("The batches differ: the model's input `", path,
                                   "` is not the same in both runs.");
    finding.hint = "Give both runs the same data in the same order.";
  } else if (!buffer.empty()) {
    finding.summary = absl::StrCat("The buffer `", buffer, "` differs between the runs.");
  } else if (bad.FormAt(slot).elements == 1 && suspicion.distance.relative > 0) {
    finding.summary = absl::StrCat(subject, " is ", Contrast(alignment, suspicion.slots), ".");
  } else {
    finding.summary = absl::StrCat(subject, " differs between the runs.");
    finding.hint =
        "No recorded call produced that tensor. Check the input data, constants such as masks, and "
        "any code that slices the tensor or writes to it in place.";
  }
  return finding;
}

// The tensor has the same producer in both runs, whose own record of it agreed.
bool WasChanged(const Alignment& alignment, const Suspicion& suspicion) {
  const Dump& bad = alignment.bad.dump;
  const std::span<const Edge> edges = bad.EdgesAt(suspicion.slots.bad);
  return suspicion.has_same_code && edges.size() == 1 && edges[0].slot != kNone &&
         !bad.slots[suspicion.slots.bad].is_view;
}

Finding BlameRoute(const Alignment& alignment, const Suspicion& suspicion) {
  const Dump& bad = alignment.bad.dump;
  const auto [good_slot, bad_slot] = suspicion.slots;
  const bool is_output = bad.IsOutputAt(bad_slot);
  const std::string good_origin = OriginOf(alignment.good, good_slot);
  const std::string bad_origin = OriginOf(alignment.bad, bad_slot);
  Finding finding = FindingAt(alignment, suspicion.call, is_output ? Cause::kOutput : Cause::kInput,
                              absl::StrCat("Its ", is_output ? "result `" : "input `",
                                           bad.PathAt(bad_slot), "` differs between the runs."));
  if (WasChanged(alignment, suspicion)) {
    absl::StrAppend(&finding.summary, " That tensor still agreed when ", bad_origin,
                    " made it, so code that is not recorded has written to it since.");
  } else if (good_origin != bad_origin) {
    absl::StrAppend(&finding.summary, " That tensor comes from ", good_origin,
                    " in the good run, and from ", bad_origin, " in the bad run.");
  }
  return finding;
}

Finding BlameUnseenCode(const Alignment& alignment, const Suspicion& suspicion) {
  const Dump& bad = alignment.bad.dump;
  const EntryKind kind = EntryKindOf(bad, suspicion.call);
  if (kind == EntryKind::kOther && !bad.IsOutputAt(suspicion.slots.bad))
    return BlameOutsideTensor(alignment, suspicion);
  if (kind == EntryKind::kOther) return BlameKernel(alignment, suspicion.call, suspicion);
  Finding finding = FindingAt(alignment, suspicion.call, Cause::kOutput, "");
  const std::string contrast = Contrast(alignment, suspicion.slots);
  if (kind == EntryKind::kInput) return BlameOutsideTensor(alignment, suspicion);
  if (kind == EntryKind::kBuffer) {
    finding.summary =
        absl::StrCat("The buffer `", SubjectOf(bad, suspicion.call), "` differs between the runs.");
  } else if (kind == EntryKind::kOutput) {
    finding.summary = "The model's outputs differ, although its inputs agree.";
  } else if (bad.FormAt(suspicion.slots.bad).elements == 1) {
    finding.summary = absl::StrCat(kind == EntryKind::kLoss ? "The loss" : "The gradients' norm",
                                   " is ", contrast, ".");
  } else {
    finding.summary = "The backward pass starts from a tensor that differs between the runs.";
  }
  if (suspicion.is_opaque) finding.hint = "To find the call, record both runs at the level mix.";
  HintAtTf32(alignment, suspicion.call, suspicion, finding);
  return finding;
}

Finding BlameTensor(const Alignment& alignment, const Suspicion& suspicion) {
  const Dump& bad = alignment.bad.dump;
  const Call& call = bad.calls[suspicion.call];
  const auto [good_slot, bad_slot] = suspicion.slots;
  const bool has_edges = !bad.EdgesAt(bad_slot).empty();
  const bool is_made_here = bad.IsOutputAt(bad_slot) && !has_edges && !call.is_state() &&
                            call.phase != Phase::kParameterGradients;
  if (suspicion.is_opaque && !suspicion.has_same_code) {
    if (auto compiled = BlameCompiledCode(alignment, suspicion)) return *compiled;
  }
  if (is_made_here && !call.is_module) {
    return BlameArguments(alignment, suspicion.call)
        .value_or(BlameKernel(alignment, suspicion.call, suspicion));
  }
  if (call.is_gradient() && !suspicion.has_same_code) {
    if (auto cut = FindGradientCut(alignment)) return *cut;
  }
  if (auto unpaired = BlameUnpairedSource(alignment, suspicion.slots)) return *unpaired;
  if (auto view = BlameView(alignment, bad_slot)) return *view;
  if (auto sender = BlameSenderOfGradient(alignment, suspicion)) return *sender;
  if (is_made_here) {
    if (auto arguments = BlameArguments(alignment, suspicion.call)) return *arguments;
  }
  const bool is_from_outside = alignment.bad.flow.SourcesOf(bad_slot).empty() &&
                               alignment.good.flow.SourcesOf(good_slot).empty();
  return is_from_outside || is_made_here || suspicion.is_opaque
             ? BlameUnseenCode(alignment, suspicion)
             : BlameRoute(alignment, suspicion);
}

}  // namespace

std::optional<Finding> BlameUnpairedSource(const Alignment& alignment, SlotPair slots) {
  return BlameUnpairedCalls(alignment, UnpairedSourceOf(alignment.good, slots.good),
                            UnpairedSourceOf(alignment.bad, slots.bad));
}

Finding Blame(const Alignment& alignment, const Suspicion& suspicion) {
  if (!alignment.AreTensors(suspicion.slots)) {
    return BlameArguments(alignment, suspicion.call)
        .value_or(BlameKernel(alignment, suspicion.call, suspicion));
  }
  Finding finding = BlameTensor(alignment, suspicion);
  finding.evidence.push_back(
      EvidenceAt(alignment, suspicion.call, suspicion.slots,
                 suspicion.distance.kind == Distance::Kind::kNumbers ? suspicion.allowed : 0));
  if (suspicion.distance.kind == Distance::Kind::kDtype)
    finding.hint = "If the runs are meant to differ in precision, add --ignore-dtypes.";
  return finding;
}

}  // namespace tensortap::analysis
