#include "client/stats/crc32.h"

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>

#include "client/stats/crc_folding.h"
#elif defined(__aarch64__)
#include <arm_acle.h>
#include <sys/auxv.h>
#endif

namespace tensortap::stats {
namespace {

static_assert(std::endian::native == std::endian::little);

// states[n][b] is the state after the byte b and then n zero bytes.
struct Tables {
  std::uint32_t states[8][256];
};

constexpr Tables MakeTables() {
  Tables tables{};
  for (int zeros = 0; zeros < 8; ++zeros) {
    const std::uint32_t power = PowerOfX(8 * (zeros + std::uint64_t{1}));
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      tables.states[zeros][byte] = MultiplyModulo(byte, power);
    }
  }
  return tables;
}

constexpr Tables kTables = MakeTables();

std::uint64_t LoadWord(const std::byte* bytes) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return word;
}

std::uint32_t AdvanceByTable(std::uint32_t state, const std::byte* bytes, std::size_t size) {
  for (; size >= 8; size -= 8, bytes += 8) {
    const std::uint64_t word = LoadWord(bytes) ^ state;
    state = 0;
    for (int byte = 0; byte < 8; ++byte) {
      state ^= kTables.states[7 - byte][(word >> (8 * byte)) & 0xFF];
    }
  }
  for (; size > 0; --size, ++bytes) {
    state = (state >> 8) ^ kTables.states[0][(state ^ static_cast<std::uint32_t>(*bytes)) & 0xFF];
  }
  return state;
}

#if defined(__x86_64__)

// Returns the factors that move 16 bytes into the 16 that lie `kDistance` further on.
template <std::uint64_t kDistance>
__m128i FoldFactors() {
  constexpr std::int64_t kFirstHalf = FoldFactor(kDistance);
  constexpr std::int64_t kSecondHalf = FoldFactor(kDistance - 8);
  return _mm_set_epi64x(kSecondHalf, kFirstHalf);
}

__m128i Load16(const std::byte* bytes) {
  return _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes));
}

template <std::uint64_t kDistance>
[[gnu::target("pclmul"), gnu::always_inline]] inline __m128i Fold(__m128i earlier, __m128i later) {
  const __m128i factors = FoldFactors<kDistance>();
  return later ^ _mm_clmulepi64_si128(earlier, factors, 0x00) ^
         _mm_clmulepi64_si128(earlier, factors, 0x11);
}

// `folded` stands for everything before `bytes`.
[[gnu::target("pclmul"), gnu::always_inline]] inline std::uint32_t FinishFolding(
    __m128i folded, const std::byte* bytes, std::size_t size) {
  for (; size >= 16; size -= 16, bytes += 16) folded = Fold<16>(folded, Load16(bytes));
  std::byte last[16];
  std::memcpy(last, &folded, sizeof(last));
  return AdvanceByTable(AdvanceByTable(0, last, sizeof(last)), bytes, size);
}

[[gnu::target("pclmul")]] std::uint32_t AdvanceByHardware(std::uint32_t state,
                                                          const std::byte* bytes,
                                                          std::size_t size) {
  constexpr std::size_t kStep = 64;
  if (size < kStep) return AdvanceByTable(state, bytes, size);
  __m128i lanes[4];
  for (std::size_t lane = 0; lane < 4; ++lane) lanes[lane] = Load16(bytes + (16 * lane));
  lanes[0] ^= _mm_cvtsi32_si128(static_cast<int>(state));
  for (bytes += kStep, size -= kStep; size >= kStep; bytes += kStep, size -= kStep) {
    __builtin_prefetch(bytes + 2048);
    for (std::size_t lane = 0; lane < 4; ++lane) {
      lanes[lane] = Fold<kStep>(lanes[lane], Load16(bytes + (16 * lane)));
    }
  }
  return FinishFolding(Fold<16>(Fold<32>(lanes[0], lanes[2]), Fold<32>(lanes[1], lanes[3])), bytes,
                       size);
}

[[gnu::target("avx2")]] __m256i Load32(const std::byte* bytes) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes));
}

template <std::uint64_t kDistance>
[[gnu::target("avx2,pclmul,vpclmulqdq")]] __m256i FoldWide(__m256i earlier, __m256i later) {
  return FoldBy(earlier, _mm256_broadcastsi128_si256(FoldFactors<kDistance>()), later);
}

[[gnu::target("avx2,pclmul,vpclmulqdq")]] std::uint32_t AdvanceByWideHardware(
    std::uint32_t state, const std::byte* bytes, std::size_t size) {
  constexpr std::size_t kStep = 128;
  if (size < kStep) return AdvanceByHardware(state, bytes, size);
  __m256i lanes[4];
  for (std::size_t lane = 0; lane < 4; ++lane) lanes[lane] = Load32(bytes + (32 * lane));
  lanes[0] ^= _mm256_set_epi64x(0, 0, 0, state);
  for (bytes += kStep, size -= kStep; size >= kStep; bytes += kStep, size -= kStep) {
    __builtin_prefetch(bytes + 2048);
    __builtin_prefetch(bytes + 2048 + 64);
    for (std::size_t lane = 0; lane < 4; ++lane) {
      lanes[lane] = FoldWide<kStep>(lanes[lane], Load32(bytes + (32 * lane)));
    }
  }
  const __m256i pair =
      FoldWide<32>(FoldWide<64>(lanes[0], lanes[2]), FoldWide<64>(lanes[1], lanes[3]));
  return FinishFolding(Fold<16>(_mm256_castsi256_si128(pair), _mm256_extracti128_si256(pair, 1)),
                       bytes, size);
}

#define TENSORTAP_WIDEST gnu::target("avx512f,avx2,pclmul,vpclmulqdq")

template <std::uint64_t kDistance>
[[TENSORTAP_WIDEST]] __m512i FoldWidest(__m512i earlier, __m512i later) {
  constexpr std::int64_t kFirst = FoldFactor(kDistance);
  constexpr std::int64_t kSecond = FoldFactor(kDistance - 8);
  const __m512i factors = _mm512_set4_epi64(kSecond, kFirst, kSecond, kFirst);
  return later ^ _mm512_clmulepi64_epi128(earlier, factors, 0x00) ^
         _mm512_clmulepi64_epi128(earlier, factors, 0x11);
}

[[TENSORTAP_WIDEST]] std::uint32_t AdvanceByWidestHardware(std::uint32_t state,
                                                           const std::byte* bytes,
                                                           std::size_t size) {
  constexpr std::size_t kStep = 256;
  if (size < 2 * kStep) return AdvanceByWideHardware(state, bytes, size);
  __m512i lanes[4];
  for (std::size_t lane = 0; lane < 4; ++lane)
    lanes[lane] = _mm512_loadu_si512(bytes + (64 * lane));
  lanes[0] ^= _mm512_set_epi64(0, 0, 0, 0, 0, 0, 0, state);
  for (bytes += kStep, size -= kStep; size >= kStep; bytes += kStep, size -= kStep) {
    for (std::size_t lane = 0; lane < 4; ++lane) {
      __builtin_prefetch(bytes + 2048 + (64 * lane));
      lanes[lane] = FoldWidest<kStep>(lanes[lane], _mm512_loadu_si512(bytes + (64 * lane)));
    }
  }
  alignas(64) std::byte last[64];
  _mm512_store_si512(last, FoldWidest<64>(FoldWidest<128>(lanes[0], lanes[2]),
                                          FoldWidest<128>(lanes[1], lanes[3])));
  return FinishFolding(Fold<16>(Fold<32>(Load16(last), Load16(last + 32)),
                                Fold<32>(Load16(last + 16), Load16(last + 48))),
                       bytes, size);
}

CrcMethod Detect() {
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("pclmul")) return CrcMethod::kTable;
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("vpclmulqdq")) {
    return CrcMethod::kHardware;
  }
  return __builtin_cpu_supports("avx512f") ? CrcMethod::kWidestHardware : CrcMethod::kWideHardware;
}

#elif defined(__aarch64__)

[[gnu::target("+crc")]] std::uint32_t AdvanceByHardware(std::uint32_t state, const std::byte* bytes,
                                                        std::size_t size) {
  for (; size >= 8; size -= 8, bytes += 8) state = __crc32d(state, LoadWord(bytes));
  return AdvanceByTable(state, bytes, size);
}

CrcMethod Detect() {
  return (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0 ? CrcMethod::kHardware : CrcMethod::kTable;
}

#endif

}  // namespace

CrcMethod BestCrcMethod() {
  // This is not a static with a guard, because a fork during its initialisation would hang the
  // child.
  static constinit std::atomic<int> cached = -1;
  int best = cached.load(std::memory_order_relaxed);
  if (best < 0) {
    best = static_cast<int>(Detect());
    cached.store(best, std::memory_order_relaxed);
  }
  return static_cast<CrcMethod>(best);
}

std::uint32_t AdvanceCrc(CrcMethod method, std::uint32_t state, const std::byte* bytes,
                         std::size_t size) {
  if (method == CrcMethod::kTable) return AdvanceByTable(state, bytes, size);
#ifdef __x86_64__
  if (method == CrcMethod::kWidestHardware) return AdvanceByWidestHardware(state, bytes, size);
  if (method == CrcMethod::kWideHardware) return AdvanceByWideHardware(state, bytes, size);
#endif
  return AdvanceByHardware(state, bytes, size);
}

}  // namespace tensortap::stats
