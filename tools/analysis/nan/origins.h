// Traces the NaNs and Infs of one rank's step back to the calls that produced them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/analysis/flow/flow.h"
#include "tools/analysis/flow/place.h"

namespace tensortap::analysis {

struct SlotValue {
  std::string slot;
  std::string value;
};

struct NanOrigin {
  enum class Kind : std::uint8_t { kComputed, kReceived, kInput, kParameter, kChanged };

  Kind kind = Kind::kComputed;
  Place place;
  std::string what;  // The kind of value: "NaN", "Inf" or "overflow".
  std::string summary;
  std::string
      parameter;  // Names the weight that the value is in, or whose gradient or state it is in.
  std::vector<SlotValue> values;
  std::string reaches;  // Names a later call that the value affects.
  std::uint32_t event = 0;
  // True for a gradient in a step that uses float16, if the dump does not say whether a loss scaler
  // skipped that step.
  bool may_be_scaler_overflow = false;
};

struct NanOrigins {
  // The first origin whose NaN or Inf affects the step's results.
  std::optional<NanOrigin> first;
  // The first scalar Inf that no call uses, such as a logged perplexity.
  std::optional<NanOrigin> unused;
  // The first call whose non-finite elements were all filtered out or replaced later.
  std::optional<Place> contained;
  // The first gradient that overflowed in a step which a loss scaler then skipped.
  std::optional<Place> skipped;
  // The number of tensors whose infinities are intended, as in attention masks.
  std::uint64_t masks = 0;
};

NanOrigins FindNanOrigins(const Flow& flow);

}  // namespace tensortap::analysis
