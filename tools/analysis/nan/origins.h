// Follows the NaNs and Infs of one rank's step back to the calls that made them.
#ifndef TENSORTAP_TOOLS_ANALYSIS_NAN_ORIGINS_H_
#define TENSORTAP_TOOLS_ANALYSIS_NAN_ORIGINS_H_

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
  enum class Kind : std::uint8_t { kComputed, kReceived, kInput, kParameter };

  Kind kind = Kind::kComputed;
  Place place;
  std::string what;  // "NaN" or "Inf".
  std::string summary;
  std::vector<SlotValue> values;
  std::string reaches;  // The call that showed it to matter.
  std::uint32_t event = 0;
  bool may_be_scaler_overflow = false;  // It is a gradient's, in a step that uses float16.
};

struct NanOrigins {
  std::optional<NanOrigin> first;   // Of those that do harm.
  std::optional<NanOrigin> unused;  // The first single Inf that nothing uses, such as a perplexity.
  std::optional<Place> contained;   // The first that was selected away or replaced.
  std::uint64_t masks = 0;          // Tensors whose infinities are meant.
};

NanOrigins FindNanOrigins(const Flow& flow);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_NAN_ORIGINS_H_
