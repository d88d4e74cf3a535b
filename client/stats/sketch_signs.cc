#include "client/stats/sketch_signs.h"

#include <cstdint>

namespace tensortap::stats {
namespace {

constexpr SignTables MakeSignTables() {
  SignTables tables{};
  // From here the last four axes differ within their first three signs, so that even the transpose
  // of a tiny tensor shows.
  std::uint64_t draw = 3840;
  for (auto& table : tables.signs) {
    for (int first = 0; first < kSignTableLength; first += 64) {
      const std::uint64_t bits = SplitMix64(++draw);
      for (int bit = 0; bit < 64; ++bit) table[first + bit] = ((bits >> bit) & 1) != 0 ? -1 : 1;
    }
  }
  return tables;
}

}  // namespace

constinit const SignTables kSigns = MakeSignTables();

}  // namespace tensortap::stats
