// Parses a size that a user wrote, such as "500M" or "2.5 GB".
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tensortap {

// Returns the number of bytes, or nothing unless the text is a size of at least one byte. As in
// GNU's tools, K and KiB mean 1024, and KB means 1000.
std::optional<std::uint64_t> ParseSize(std::string_view given);

}  // namespace tensortap
