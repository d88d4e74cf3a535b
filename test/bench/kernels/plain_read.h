#pragma once

#include <cstddef>
#include <cstdint>

namespace tensortap::testing {

// The yardstick: loads every byte with the widest vectors and does next to nothing with them.
// `size` is a multiple of 256.
std::uint64_t PlainRead(const void* bytes, std::size_t size, bool prefetch);

}  // namespace tensortap::testing
