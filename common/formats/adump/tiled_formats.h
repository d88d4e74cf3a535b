// Works out the Layout of each of Ascend's tiled formats.
#ifndef TENSORTAP_COMMON_FORMATS_ADUMP_TILED_FORMATS_H_
#define TENSORTAP_COMMON_FORMATS_ADUMP_TILED_FORMATS_H_

#include <cstdint>
#include <optional>

#include "common/formats/adump/layout.h"

namespace tensortap::adump {

// Both shapes have at least one element, `original` no more than `stored`, and that at most 2^47.
struct Tiling {
  std::int32_t format;
  const Shape& stored;
  const Shape& original;
  std::int64_t groups;
  std::int32_t original_format;  // Gives the order of the original shape's axes.
};

struct Explanation {
  Layout layout;
  bool in_original_format = false;  // Or else its axes are in the order NCHW or NCDHW.
};

// Whether Explain knows the format.
bool IsTiled(std::int32_t format);

// Whether the format is a dense array of its shape, with no padding.
bool IsPlain(std::int32_t format);

// Whether the format names an order of axes that neither NCHW nor ND would tell.
bool HasOwnAxisOrder(std::int32_t format);

// Nothing if tiling the original shape doesn't give the stored one.
std::optional<Explanation> Explain(const Tiling& tiling);

}  // namespace tensortap::adump

#endif  // TENSORTAP_COMMON_FORMATS_ADUMP_TILED_FORMATS_H_
