#include "test/bench/kernels/plain_read.h"

#include <cstddef>
#include <cstdint>

#include "client/stats/highway_targets.h"
#include "client/stats/instruction_set.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "test/bench/kernels/plain_read.cc"
#include "hwy/foreach_target.h"  // Must come before the headers below.
#include "hwy/cache_control.h"
#include "hwy/highway.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tensortap::testing::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

std::uint64_t SumWords(const std::uint64_t* words, std::size_t count, bool prefetch) {
  const hn::ScalableTag<std::uint64_t> d;
  const std::size_t lanes = hn::Lanes(d);
  auto sum = hn::Zero(d);
  for (const std::uint64_t* end = words + count; words != end; words += 4 * lanes) {
    for (std::size_t line = 0; prefetch && line < 4 * lanes; line += 8) {
      hwy::Prefetch(words + 256 + line);
    }
    const auto first = hn::Add(hn::LoadU(d, words), hn::LoadU(d, words + lanes));
    const auto second =
        hn::Add(hn::LoadU(d, words + (2 * lanes)), hn::LoadU(d, words + (3 * lanes)));
    sum = hn::Add(sum, hn::Add(first, second));
  }
  return hn::ReduceSum(d, sum);
}

}  // namespace
}  // namespace tensortap::testing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensortap::testing {

std::uint64_t PlainRead(const void* bytes, std::size_t size, bool prefetch) {
  return TENSORTAP_FOR_INSTRUCTION_SET(BestInstructionSet(), SumWords)(
      static_cast<const std::uint64_t*>(bytes), size / sizeof(std::uint64_t), prefetch);
}

}  // namespace tensortap::testing
#endif  // HWY_ONCE
