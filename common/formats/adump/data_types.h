// Names and describes adump's data types and formats. They stay plain numbers, because CANN may
// write numbers that no list of ours has.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proto/abi/statistics.h"

namespace tensortap::adump {

// These return a name without its prefix, such as "FLOAT16" or "FRACTAL_NZ". A number that has no
// name gives its digits.
std::string DataTypeName(std::int32_t data_type);
std::string FormatName(std::int32_t format);

// Returns the number of the data type called `name`, which may have the prefix "DT_".
std::optional<std::int32_t> DataTypeNamed(std::string_view name);

// Returns the number of bits in one stored element, or 0 if that is unknown or varies.
int StoredBits(std::int32_t data_type);

// Returns the type in which statistics see the elements. That is the same type if we have it, kInt8
// or kUint8 for integers under a byte, and kFloat32 for other floats. It is kUnknown for a type
// that can't be decoded.
ElementType ValueType(std::int32_t data_type);

}  // namespace tensortap::adump
