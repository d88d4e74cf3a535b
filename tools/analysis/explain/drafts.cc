#include "tools/analysis/explain/drafts.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tools/analysis/judge/distance.h"

namespace tensortap::analysis {

Finding FindingAt(const Alignment& alignment, Id call, Cause cause, std::string summary) {
  Finding finding;
  finding.cause = cause;
  finding.summary = std::move(summary);
  finding.place = Place::Of(alignment.bad.dump, call);
  finding.event = alignment.bad.dump.calls[call].begin;
  if (const Id partner = alignment.bad.partners[call]; partner != kNone)
    finding.partner = Place::Of(alignment.good.dump, partner);
  return finding;
}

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

Evidence EvidenceAt(const Alignment& alignment, Id call, SlotPair pair, double allowed) {
  const Dump& good = alignment.good.dump;
  const Dump& bad = alignment.bad.dump;
  Evidence evidence{.call = bad.NameOf(call),
                    .slot = pair.bad != kNone ? bad.PathAt(pair.bad) : good.PathAt(pair.good),
                    .good = pair.good == kNone ? "not given" : DescribeValue(good, pair.good),
                    .bad = pair.bad == kNone ? "not given" : DescribeValue(bad, pair.bad),
                    .allowed = allowed};
  if (!alignment.AreTensors(pair)) return evidence;
  Distance distance =
      DistanceBetween(good, pair.good, bad, pair.bad, /*ignores_dtypes=*/allowed > 0);
  if (distance.kind == Distance::Kind::kNumbers) evidence.error = distance.relative;
  evidence.pattern =
      PatternOf(good.ValueAt(pair.good), bad.ValueAt(pair.bad), bad.FormAt(pair.bad), distance);
  return evidence;
}

std::string BrieflyAt(const Dump& dump, Id slot) {
  if (slot == kNone) return "not given";
  const Value& value = dump.ValueAt(slot);
  if (!dump.IsTensorAt(slot)) {
    const std::string& text = dump.strings[value.text];
    if (dump.FormAt(slot).type == "slice" && text.starts_with('['))
      return absl::StrCat("slice(", text.substr(1, text.size() - 2), ")");
    // Python prints every digit of a number that it computed, as in 0.09999999999999998.
    const bool is_long = dump.FormAt(slot).kind == Kind::kReal && text.size() > 12;
    return is_long ? absl::StrFormat("%.7g", value.max) : text;
  }
  return dump.FormAt(slot).elements == 1 && value.has_max() ? absl::StrFormat("%.7g", value.max)
                                                            : "a tensor";
}

std::string Contrast(const Alignment& alignment, SlotPair pair) {
  return absl::StrCat(BrieflyAt(alignment.bad.dump, pair.bad), " in the bad run, against ",
                      BrieflyAt(alignment.good.dump, pair.good), " in the good run");
}

}  // namespace tensortap::analysis
