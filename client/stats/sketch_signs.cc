#include "client/stats/sketch_signs.h"

namespace tensortap::stats {
namespace {

constexpr SignTables MakeSignTables() {
  SignTables tables{};
  for (unsigned table = 0; table < kSignTables; ++table) {
    for (unsigned place = 0; place < kSignTableLength; ++place) {
      const bool negative = ((SignWord(table, place / 64) >> (place % 64)) & 1) != 0;
      tables.signs[table][place] = negative ? -1 : 1;
    }
  }
  return tables;
}

}  // namespace

constinit const SignTables kSigns = MakeSignTables();

}  // namespace tensortap::stats
