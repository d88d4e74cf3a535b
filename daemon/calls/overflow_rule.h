// Decides which records the task overflow_check takes for overflows.
#pragma once

#include <string_view>

#include "daemon/calls/value_writer.h"

namespace tensortap {

// Returns whether a record with these values is kept and counts towards `overflow_nums`.
inline bool IsOverflow(const ValueFindings& findings) {
  return findings.has_non_finite && !findings.is_mask;
}

// Returns whether the call is one of a compiled program's kernels or library calls.
inline bool IsLaunch(std::string_view name) { return name.starts_with("Inductor."); }

// Where the infinities of one call are.
struct InfinityPlaces {
  bool in_arguments = false;  // An argument that is a tensor has one. Plain numbers don't count.
  bool in_parameters = false;
  bool in_new_scalar = false;  // The call gives an infinite scalar, and was given none.
};

// Tells the -inf of an attention mask from an overflow, over the calls of one step.
//
// A mask is filled in or comes with the data, and is then passed on. A call that computes -inf from
// finite numbers has overflowed, and from then on no -inf that is passed on is taken for a mask.
class MaskFinder {
 public:
  // Call it at the end of each call that has a non-finite tensor. `api` is empty for a module.
  bool IsMask(std::string_view api, const ValueFindings& findings, InfinityPlaces places);

 private:
  bool has_seen_mask_ = false;
  bool has_seen_overflow_ = false;
};

}  // namespace tensortap
