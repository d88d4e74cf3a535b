// The steps or the ranks that a config selects. It has a fixed size and no pointers, since it lives
// in shared memory, and a range takes the same room however wide it is.
#ifndef TENSORTAP_PROTO_ABI_NUMBER_SET_H_
#define TENSORTAP_PROTO_ABI_NUMBER_SET_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tensortap {

// A job's step numbers end here too, which leaves room to add to one without overflow.
inline constexpr std::int64_t kLargestStep = (std::int64_t{1} << 62) - 1;
inline constexpr std::int64_t kLargestRank = 1'000'000;

// A set to which nothing was appended holds every number.
struct NumberSet {
  // The numbers first, first + stride, and so on up to last. Strides let a script pass a long list
  // such as every tenth step.
  struct Run {
    std::int64_t first;
    std::int64_t last;
    std::int64_t stride;
  };
  static constexpr std::size_t kMaxRuns = 4096;

  // Ranges must be appended in rising order, within 0 to kLargestStep. False if the set is full.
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

  // The first number from `from` on that is in the set, or -1.
  [[nodiscard]] std::int64_t NextMember(std::int64_t from) const {
    if (run_count == 0) return from;
    const Run* const run = RunReaching(from);
    if (run == nullptr) return -1;
    if (from <= run->first) return run->first;
    return from + ((run->last - from) % std::max<std::int64_t>(run->stride, 1));
  }

  // The first number from `from` on that is not in the set, or -1.
  [[nodiscard]] std::int64_t NextGap(std::int64_t from) const {
    if (run_count == 0) return -1;
    while (Contains(from)) {
      const Run& run = *RunReaching(from);
      from = (run.stride == 1 ? run.last : from) + 1;
    }
    return from;
  }

  // The first run that does not end before `number`, or null.
  [[nodiscard]] const Run* RunReaching(std::int64_t number) const {
    const std::span<const Run> used(runs, std::min<std::size_t>(run_count, kMaxRuns));
    const auto found = std::ranges::lower_bound(used, number, {}, &Run::last);
    return found == used.end() ? nullptr : &*found;
  }

  std::uint64_t run_count;
  Run runs[kMaxRuns];
};

}  // namespace tensortap

#endif  // TENSORTAP_PROTO_ABI_NUMBER_SET_H_
