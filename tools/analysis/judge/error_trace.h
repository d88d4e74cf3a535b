// An ErrorTrace says how wrong one tensor is, and which part of that each suspicion accounts for.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <span>

#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

// This is the share of a difference that has no size, such as another shape or other integers.
inline constexpr float kSizeless = std::numeric_limits<float>::infinity();

// Narrows an error to a float that stays finite when a gain multiplies it.
inline float Capped(double error) { return static_cast<float>(std::min(error, 1e30)); }

struct Share {
  Id suspicion;
  float error;  // This is a low estimate, so that a difference never seems to vanish too easily.
};

class ErrorTrace {
 public:
  [[nodiscard]] std::span<const Share> shares() const { return {shares_.data(), count_}; }
  // Returns the largest share. Its suspicion is kNone if the trace has none.
  [[nodiscard]] Share Largest() const;
  // Keeps only the few largest shares and the earliest one.
  void Add(Share share);
  void ClearShares() { count_ = 0; }
  // Includes an operand whose error reaches this tensor multiplied by `gain`. Independent errors
  // of addends add up in squares, and otherwise the largest decides.
  void Inherit(const ErrorTrace& operand, double gain, bool is_addend);

  float error = 0;  // It was measured, or else it is a high estimate.
  float noise = 0;  // This much of `error` is rounding.
  // The root mean square of the elements, apart from a mask's fill. It is 0 if it is unknown.
  float size = 0;
  bool is_flipped = false;   // Noise has decided a near tie differently, so any error may follow.
  bool is_untraced = false;  // Some of the tensor comes from code that is not recorded.
  bool is_narrowed = false;  // The tensor has a narrower dtype in the bad run than in the good.
  bool is_opaque = false;    // The tensor comes from a region whose inside was not compared.

 private:
  std::uint8_t count_ = 0;
  std::array<Share, 4> shares_ = {};
};

}  // namespace tensortap::analysis
