#include "daemon/calls/overflow_rule.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/formats/dump/call_kinds.h"

namespace tensortap {
namespace {

// A call that only fills a tensor computes nothing, so any infinity in its result was put there on
// purpose.
bool Fills(std::string_view api) {
  const std::string name = absl::AsciiStrToLower(OperatorOf(api));
  // A generated kernel's name lists the operators that were fused into it.
  if (IsLaunch(api) &&
      (absl::StrContains(name, "_where") || absl::StrContains(name, "attention"))) {
    return true;
  }
  return absl::StrContains(name, "fill") || absl::StrContains(name, "full") || name == "where" ||
         name == "__setitem__" || name == "pad";
}

}  // namespace

bool MaskFinder::IsMask(std::string_view api, const ValueFindings& findings,
                        InfinityPlaces places) {
  if (findings.has_nan || findings.has_positive_infinity || places.in_parameters) return false;
  // The calls inside a module have been judged already, so it may return a mask that they made.
  const bool is_passed_on = places.in_arguments || (api.empty() && has_seen_mask_);
  // An infinite scalar is never a mask, since it is most likely the loss.
  const bool is_mask = Fills(api) || (is_passed_on && !has_seen_overflow_ && !places.in_new_scalar);
  (is_mask ? has_seen_mask_ : has_seen_overflow_) = true;
  return is_mask;
}

}  // namespace tensortap
