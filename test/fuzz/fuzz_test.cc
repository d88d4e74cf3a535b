#include <catch2/catch_test_macros.hpp>
#include <random>
#include <string>

#include "test/fuzz/targets.h"

namespace tensortap::testing {
namespace {

void Replay(const FuzzTarget& target, int rounds) {
  std::mt19937 random(5);
  int refused = 0;
  for (const std::string& seed : target.seeds()) {
    REQUIRE(target.run(seed));
    for (int round = 0; round < rounds; ++round) {
      std::string input = seed;
      for (int change = 0; change <= round % 3; ++change) {
        input[random() % input.size()] = static_cast<char>(random() % (round % 2 == 0 ? 16 : 256));
      }
      if (round % 7 == 0) input.resize(random() % input.size());
      refused += target.run(input) ? 0 : 1;
    }
  }
  CHECK(refused > 0);
}

TEST_CASE("A mangled config is refused, or reads back as itself") { Replay(ConfigTarget(), 300); }

TEST_CASE("A mangled journal is recovered, or kept") { Replay(JournalTarget(), 40); }

TEST_CASE("A mangled ring is refused, or gives one line of ASCII a value") {
  Replay(RingTarget(), 1000);
}

}  // namespace
}  // namespace tensortap::testing
