#include "proto/abi/gate_board.h"

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <cstdint>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "client/ring/ring_memory.h"

namespace tensortap {
namespace {

using std::chrono::milliseconds;

std::unique_ptr<Gate> GateAt(Level level) {
  auto gate = std::make_unique<Gate>();
  gate->level = level;
  return gate;
}

std::unique_ptr<RingMemory> AttachedRing() {
  std::unique_ptr<RingMemory> ring = RingMemory::Create(kMinRingCapacity);
  PublishFirstGate(ring->header(), *GateAt(Level::kApis));
  return ring;
}

std::vector<std::uint32_t> Generations(GateFollower& follower, const std::vector<int>& steps) {
  std::vector<std::uint32_t> generations;
  for (const int step : steps) {
    follower.EnterStep(step);
    generations.push_back(follower.generation());
  }
  return generations;
}

TEST_CASE("A gate applies in its span, and the latest of those that overlap") {
  const auto ring = AttachedRing();
  GateFollower follower(ring->header(), milliseconds(0));
  const GateSpan spans[] = {{2, 2, 3}, {3, 6, 9}, {4, 8, kNoLastStep}};
  for (const GateSpan& span : spans) {
    REQUIRE(ArmGate(ring->header(), span.generation - 1, span, *GateAt(Level::kMix)));
    REQUIRE(CommitGate(ring->header(), span.generation - 1, span.generation));
  }

  CHECK(Generations(follower, {1, 2, 3, 4, 6, 7, 8, 10}) ==
        std::vector<std::uint32_t>{1, 2, 2, 1, 3, 3, 4, 4});
  CHECK(follower.gate().level == Level::kMix);
  CHECK(Generations(follower, {0, 2}) == std::vector<std::uint32_t>{4, 4});
}

TEST_CASE("A gate that is withdrawn, or never decided, changes nothing") {
  const auto ring = AttachedRing();
  GateFollower follower(ring->header(), milliseconds(1));
  ArmGate(ring->header(), 1, {2, 1, kNoLastStep}, *GateAt(Level::kMix));
  ArmGate(ring->header(), 2, {3, 2, kNoLastStep}, *GateAt(Level::kMix));
  WithdrawGate(ring->header(), 1);

  CHECK(Generations(follower, {1, 2, 3}) == std::vector<std::uint32_t>{1, 1, 1});
  CHECK_FALSE(CommitGate(ring->header(), 2, 3));
  CHECK(Generations(follower, {4}) == std::vector<std::uint32_t>{3});
}

TEST_CASE("A producer that was in time switches at exactly the armed step, however the race goes") {
  const auto ring = AttachedRing();
  RingHeader& header = ring->header();
  const auto gate = GateAt(Level::kMix);
  std::vector<std::uint32_t> seen;  // This holds the generation that was seen in each step.
  std::atomic<bool> is_done = false;
  std::thread producer([&, follower = GateFollower(header, std::chrono::minutes(1))]() mutable {
    for (std::int64_t step = 0; !is_done; ++step) {
      follower.EnterStep(step);
      seen.push_back(follower.generation());
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  });

  std::mt19937 random(1);
  std::vector<GateSpan> committed;
  for (std::uint32_t generation = 2; committed.size() < 100; ++generation) {
    const std::int64_t step = header.current_step.load() + static_cast<std::int64_t>(random() % 6);
    const GateSpan span{.generation = generation, .first_step = step, .last_step = step};
    if (!ArmGate(header, 1, span, *gate)) {
      WithdrawGate(header, 1);
      continue;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 300));
    CHECK(CommitGate(header, 1, generation));
    committed.push_back(span);
    while (header.current_step.load() <= step + 1) std::this_thread::yield();
  }
  is_done = true;
  producer.join();

  std::vector<std::uint32_t> expected(seen.size(), kFirstGeneration);
  for (const GateSpan& span : committed) expected.at(span.first_step) = span.generation;
  CHECK(seen == expected);
}

}  // namespace
}  // namespace tensortap
