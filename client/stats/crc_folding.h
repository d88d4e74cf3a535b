// Implements folding on x86-64. A carry-less multiplication replaces bytes with a value that has
// the same effect on the CRC when it is added to bytes further on.
#pragma once

#include <immintrin.h>

#include <cstdint>

#include "client/stats/crc32.h"

namespace tensortap::stats {

// Returns the factor that moves eight bytes into the 16 that begin `distance` bytes later.
constexpr std::int64_t FoldFactor(std::int64_t distance) { return PowerOfX((8 * distance) + 31); }

// `factors` has a FoldFactor for each eight bytes of `earlier`.
[[gnu::target("avx2,pclmul,vpclmulqdq")]] inline __m256i FoldBy(__m256i earlier, __m256i factors,
                                                                __m256i later) {
  return later ^ _mm256_clmulepi64_epi128(earlier, factors, 0x00) ^
         _mm256_clmulepi64_epi128(earlier, factors, 0x11);
}

}  // namespace tensortap::stats
