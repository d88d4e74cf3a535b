// Sizes in bytes, as users write them.
#ifndef TENSORTAP_COMMON_BASE_SIZES_H_
#define TENSORTAP_COMMON_BASE_SIZES_H_

#include <cstdint>
#include <optional>
#include <string_view>

namespace tensortap {

// As GNU's tools read sizes: K and KiB are 1024, and KB is 1000. It is above 0.
std::optional<std::uint64_t> ParseSize(std::string_view given);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_BASE_SIZES_H_
