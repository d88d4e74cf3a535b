// Describes where the elements of a saved tensor lie in its file.
#pragma once

#include <cstdint>
#include <vector>

#include "proto/abi/statistics.h"

namespace tensortap {

struct TensorLayout {
  ElementType type = ElementType::kUnknown;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  // Strides are counted in elements.
  std::int64_t offset = 0;            // The first element has this index in the storage.
};

}  // namespace tensortap
