// Works out the Layout of each of Ascend's tiled formats.
#pragma once

#include <cstdint>
#include <optional>

#include "common/formats/adump/layout.h"

namespace tensortap::adump {

// Both shapes must have at least one element. `original` must have no more than `stored`, which may
// have at most 2^47.
struct Tiling {
  std::int32_t format;
  const Shape& stored;
  const Shape& original;
  std::int64_t groups;
  std::int32_t original_format;  // Gives the order of the original shape's axes.
};

struct TiledLayout {
  Layout layout;
  bool in_original_format = false;  // If this is false, the axes are in the order NCHW or NCDHW.
};

// Returns whether FindTiledLayout knows the format.
bool IsTiled(std::int32_t format);

// Returns whether the format is a dense array of its shape, with no padding.
bool IsPlain(std::int32_t format);

// Returns whether the format names an order of axes that neither NCHW nor ND would tell.
bool HasOwnAxisOrder(std::int32_t format);

// Returns nothing if tiling the original shape doesn't give the stored shape.
std::optional<TiledLayout> FindTiledLayout(const Tiling& tiling);

}  // namespace tensortap::adump
