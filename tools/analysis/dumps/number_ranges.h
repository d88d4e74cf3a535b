// A set of step or rank numbers, kept as ranges so that a world of any size costs little.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace tensortap::analysis {

// The numbers must not be negative.
class NumberRanges {
 public:
  // Both ends are included. It adds nothing if `last` is less than `first`.
  void Add(std::int64_t first, std::int64_t last);
  void Add(std::int64_t number) { Add(number, number); }
  void Remove(std::int64_t number);

  [[nodiscard]] bool Contains(std::int64_t number) const;
  [[nodiscard]] bool empty() const { return ranges_.empty(); }

  // Returns a phrase such as "step 3" or "steps 0-2, 7". A long list is cut short.
  [[nodiscard]] std::string Name(std::string_view noun) const;

 private:
  // Maps the first number of each range to its last. No two ranges touch.
  std::map<std::int64_t, std::int64_t> ranges_;
};

}  // namespace tensortap::analysis
