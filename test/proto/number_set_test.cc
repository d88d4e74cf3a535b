#include "proto/abi/number_set.h"

#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <memory>
#include <random>
#include <set>

namespace tensortap {
namespace {

std::int64_t Below(unsigned limit, std::mt19937& random) {
  return static_cast<std::int64_t>(random() % limit);
}

TEST_CASE("A set answers as a list of its numbers would, near 0 and near the largest step") {
  std::mt19937 random(1);
  for (int round = 0; round < 400; ++round) {
    const std::int64_t base = round % 2 == 0 ? 0 : kLargestStep - 200;
    const auto set = std::make_unique<NumberSet>();
    std::set<std::int64_t> numbers;
    for (std::int64_t first = base + Below(3, random); first < base + 190;) {
      const std::int64_t last = first + (random() % 4 == 0 ? Below(5, random) : 0);
      REQUIRE(set->Append(first, last));
      for (std::int64_t number = first; number <= last; ++number) numbers.insert(number);
      first = last + 1 + Below(3, random);
    }
    for (std::int64_t number = base; number <= base + 200; ++number) {
      const auto next = numbers.lower_bound(number);
      std::int64_t gap = number;
      while (numbers.contains(gap)) ++gap;
      REQUIRE(set->Contains(number) == numbers.contains(number));
      REQUIRE(set->NextMember(number) == (next == numbers.end() ? -1 : *next));
      REQUIRE(set->NextGap(number) == gap);
    }
  }
}

TEST_CASE("A full set refuses another range, and keeps those that it has") {
  const auto set = std::make_unique<NumberSet>();
  std::int64_t first = 0;
  while (set->Append(first, first + 1)) first += 3;
  CHECK(first == 3 * NumberSet::kMaxRuns);
  CHECK(set->Contains(first - 2));
  CHECK_FALSE(set->Contains(first));
}

}  // namespace
}  // namespace tensortap
