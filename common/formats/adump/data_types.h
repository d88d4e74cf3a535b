// adump's data types and formats. Writers pass on numbers that no list has, so they stay numbers.
#ifndef TENSORTAP_COMMON_FORMATS_ADUMP_DATA_TYPES_H_
#define TENSORTAP_COMMON_FORMATS_ADUMP_DATA_TYPES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proto/abi/statistics.h"

namespace tensortap::adump {

// Without the prefix: "FLOAT16", "FRACTAL_NZ". A number that has no name gives its digits.
std::string DataTypeName(std::int32_t data_type);
std::string FormatName(std::int32_t format);

// The reverse, with or without "DT_".
std::optional<std::int32_t> DataTypeNamed(std::string_view name);

// The bits of one stored element. 0 if that is unknown or varies.
int StoredBits(std::int32_t data_type);

// The type that statistics see: the same one where we have it, kInt8 or kUint8 for integers under a
// byte, and kFloat32 for other floats. kUnknown for a type that stays raw.
ElementType ValueType(std::int32_t data_type);

}  // namespace tensortap::adump

#endif  // TENSORTAP_COMMON_FORMATS_ADUMP_DATA_TYPES_H_
