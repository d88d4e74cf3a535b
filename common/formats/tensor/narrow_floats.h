// Converts floating-point types of fewer than 32 bits to float32.
#pragma once

#include <string_view>

#include "proto/abi/statistics.h"

namespace tensortap {

// Decodes a sign, an exponent and a mantissa, with subnormals. Every code is taken as finite.
float DecodeFiniteFloat(unsigned code, int exponent_bits, int mantissa_bits, int bias);
float DecodeFloat16(unsigned code);
float DecodeFloat8E4M3(unsigned code);
inline float DecodeFloat8E5M2(unsigned code) { return DecodeFloat16(code << 8); }
float DecodeFloat8E4M3Fnuz(unsigned code);
float DecodeFloat8E5M2Fnuz(unsigned code);
float DecodeFloat8E8M0(unsigned code);
inline float DecodeFloat4(unsigned code) { return DecodeFiniteFloat(code & 0xf, 2, 1, 1); }

// Returns `type` if NumPy has it, and otherwise the narrowest NumPy type that holds its values.
// Packed float4 stays packed, as uint8, so that its shape stays the same.
ElementType NumpyType(ElementType type);

// Writes each element to `out` as a float32, or a complex32 as a complex64. `type` must be float16
// or one of the types that NumpyType widens.
void WidenToFloat32(ElementType type, std::string_view elements, char* out);

}  // namespace tensortap
