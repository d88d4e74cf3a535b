// Computes zlib's CRC-32 in several ways, and provides its polynomial arithmetic.
//
// A "state" is the CRC's register: the complement of the value that zlib returns.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace tensortap::stats {

// A processor that runs one method runs those before it.
enum class CrcMethod : std::uint8_t {
  kTable,
  kHardware,        // This uses PCLMULQDQ on x86-64, and the CRC instructions on aarch64.
  kWideHardware,    // This uses VPCLMULQDQ.
  kWidestHardware,  // This uses VPCLMULQDQ with AVX-512.
};

// Returns the fastest method that this processor runs. The call is thread-safe and cheap.
CrcMethod BestCrcMethod();

std::uint32_t AdvanceCrc(CrcMethod method, std::uint32_t state, const std::byte* bytes,
                         std::size_t size);

// Returns the product of two polynomials modulo the CRC's polynomial. Bit 31 is the coefficient of
// x^0.
constexpr std::uint32_t MultiplyModulo(std::uint32_t left, std::uint32_t right) {
  constexpr std::uint32_t kPolynomial = 0xEDB88320;
  std::uint32_t product = 0;
  for (; left != 0; left <<= 1) {
    product ^= right & (0 - (left >> 31));
    right = (right >> 1) ^ (kPolynomial & (0 - (right & 1)));
  }
  return product;
}

// Element k is x^(2^k).
inline constexpr std::array<std::uint32_t, 64> kSquaresOfX = [] {
  std::array<std::uint32_t, 64> squares = {0x40000000};
  for (std::size_t k = 1; k < squares.size(); ++k) {
    squares[k] = MultiplyModulo(squares[k - 1], squares[k - 1]);
  }
  return squares;
}();

// Multiplying a state by this advances it over `exponent` zero bits.
constexpr std::uint32_t PowerOfX(std::uint64_t exponent) {
  std::uint32_t power = 0x80000000;
  for (; exponent != 0; exponent &= exponent - 1) {
    power = MultiplyModulo(power, kSquaresOfX[std::countr_zero(exponent)]);
  }
  return power;
}

}  // namespace tensortap::stats
