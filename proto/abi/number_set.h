// A set of the steps or the ranks that a config selects. It lives in shared memory, so it has a
// fixed size and no pointers. A range takes the same room however wide it is.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tensortap {

// No job's step number may exceed this, so adding to a step number can't overflow.
inline constexpr std::int64_t kLargestStep = (std::int64_t{1} << 62) - 1;
inline constexpr std::int64_t kLargestRank = 1'000'000;

// A set to which nothing was appended holds every number.
struct NumberSet {
  // A run holds first, first + stride, and so on up to last. With strides, a long list such as
  // every tenth step takes only one run.
  struct Run {
    std::int64_t first;
    std::int64_t last;
    std::int64_t stride;
  };
  static constexpr std::size_t kMaxRuns = 4096;

  // Ranges must be appended in rising order, and lie between 0 and kLargestStep. Returns false if
  // the set is full.
  [[nodiscard]] bool Append(std::int64_t first, std::int64_t last) {
    if (run_count > 0 && first == last) {
      Run& previous = runs[run_count - 1];
      if (previous.first == previous.last) previous.stride = first - previous.last;
      if (previous.stride == first - previous.last) {
        previous.last = last;
        return true;
      }
    }
    if (run_count == kMaxRuns) return false;
    runs[run_count++] = {.first = first, .last = last, .stride = 1};
    return true;
  }

  [[nodiscard]] bool Contains(std::int64_t number) const {
    return run_count == 0 || (number >= 0 && NextMember(number) == number);
  }

  // Returns the smallest member that is at least `from`, or -1 if there is none.
  [[nodiscard]] std::int64_t NextMember(std::int64_t from) const {
    if (run_count == 0) return from;
    const Run* const run = RunReaching(from);
    if (run == nullptr) return -1;
    if (from <= run->first) return run->first;
    return from + ((run->last - from) % std::max<std::int64_t>(run->stride, 1));
  }

  // Returns the smallest number that is at least `from` and not a member, or -1 if there is none.
  [[nodiscard]] std::int64_t NextGap(std::int64_t from) const {
    if (run_count == 0) return -1;
    while (Contains(from)) {
      const Run& run = *RunReaching(from);
      from = (run.stride == 1 ? run.last : from) + 1;
    }
    return from;
  }

  // Returns the first run that does not end before `number`, or null if there is none.
  [[nodiscard]] const Run* RunReaching(std::int64_t number) const {
    const std::span<const Run> used(runs, std::min<std::size_t>(run_count, kMaxRuns));
    const auto found = std::ranges::lower_bound(used, number, {}, &Run::last);
    return found == used.end() ? nullptr : &*found;
  }

  std::uint64_t run_count;
  Run runs[kMaxRuns];
};

}  // namespace tensortap
