#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "client/tensortap.h"

namespace tensortap {

inline tt_producer ResultOf(const tt_call& call, std::size_t result) {
  return {.name = call.name,
          .index = call.index,
          .result = static_cast<std::uint16_t>(std::min<std::size_t>(result, TT_UNKNOWN_RESULT)),
          .is_backward = call.is_backward};
}

inline bool AreSameCall(const tt_producer& a, const tt_producer& b) {
  return a.name == b.name && a.index == b.index && a.is_backward == b.is_backward;
}

// Says where one tensor's values came from.
// NOLINTNEXTLINE(*-member-init): the array is large, and only its first `count_` items are read.
class Origin {
 public:
  static constexpr std::size_t kMaxProducers = 64;

  // A producer that is already listed, or that doesn't fit, is left out.
  void Add(const tt_producer& producer) {
    const bool is_listed = std::ranges::any_of(producers(), [&](const tt_producer& each) {
      return AreSameCall(each, producer) && each.result == producer.result;
    });
    if (!is_listed && count_ < kMaxProducers) producers_[count_++] = producer;
  }
  [[nodiscard]] std::span<const tt_producer> producers() const {
    return {producers_.data(), count_};
  }
  [[nodiscard]] bool empty() const { return count_ == 0; }
  // Returns whether this names no more than one call or node, and none of its results.
  [[nodiscard]] bool is_vague() const {
    return count_ == 0 || (count_ == 1 && producers_[0].result == TT_UNKNOWN_RESULT);
  }

  void Clear() { count_ = 0; }
  void Assign(const Origin& other) {
    count_ = other.count_;
    std::ranges::copy(other.producers(), producers_.begin());
    is_exact = other.is_exact;
  }

  // The tensor has the same elements in the same order as its producer's result. A gradient that
  // has several producers is the sum of their results.
  bool is_exact = false;
  bool is_unwritten = false;

 private:
  std::array<tt_producer, kMaxProducers> producers_;
  std::size_t count_ = 0;
};

}  // namespace tensortap
