// Tests whether one weight is what a given conversion makes of another.
#pragma once

#include <cstdint>
#include <optional>

#include "tools/analysis/weights/digest_reader.h"
#include "tools/analysis/weights/weight_set.h"

namespace tensortap::analysis {

enum class Match : std::uint8_t {
  kNo,
  // The dump has too little to tell, as when only it has the values from before a rounding.
  kPossible,
  kBySketch,
  kByChecksum,
};

inline bool IsCertain(Match match) {
  return match == Match::kBySketch || match == Match::kByChecksum;
}

struct Route {
  bool transposes = false;
  std::optional<ElementType> through = {};  // The values were rounded to this type on their way.
};

// Returns whether `to` holds the values of `from`, after the route and a cast to its own type.
Match MatchOf(DigestReader& reader, const Weight& from, const Weight& to, const Route& route = {});

// Returns whether a cast from one type to the other keeps every value.
bool IsLossless(ElementType from, ElementType to);

// Estimates the distance as a share of the norm of `from`. It is NaN if a sketch is missing.
double SketchError(const Digest& from, const Digest& to);

}  // namespace tensortap::analysis
