// Converts, in plain scalar code, between elements and long double, which holds all of them
// exactly.
#pragma once

#include <cstddef>

#include "proto/abi/statistics.h"

namespace tensortap::testing {

// Returns the type of a complex type's two parts. Any other type is returned as it is.
ElementType PartType(ElementType type);

// These take a type that isn't complex.
bool IsFloating(ElementType type);
long double LargestFinite(ElementType type);
long double SmallestPositive(ElementType type);
// A packed float4 is decoded and encoded by its low four bits.
long double Decode(ElementType type, const std::byte* element);
// Rounds towards zero and saturates. What the type can't express becomes 0, NaN or the
// nearest value that it has.
void Encode(ElementType type, long double value, std::byte* element);

}  // namespace tensortap::testing
