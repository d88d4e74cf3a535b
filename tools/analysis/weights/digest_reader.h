// Computes the digests of a checkpoint's tensors, and of what a conversion would make of them. It
// holds one block of a few megabytes at a time, however large a tensor is.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tools/analysis/weights/weight_set.h"

namespace tensortap::analysis {

// Rounds to the nearest value of a floating-point type, with ties to even. The type's range has no
// upper end here, so a value that would overflow never matches what a cast made of it.
double RoundTo(ElementType type, double value);

struct Conversion {
  bool transposes = false;  // The last two axes change places.
  // The elements are rounded to each of these types in turn.
  std::vector<ElementType> roundings = {};
  // The checksum is of this type's bits. It may be float32, a 16-bit type, or kUnknown to keep the
  // bits.
  ElementType stored_as = ElementType::kUnknown;
  bool adds_crc = false;  // A transposed tensor gets none, since it is not read in its own order.
};

struct ElementDifference {
  std::uint64_t unequal = 0;
  double distance = 0;
};

class DigestReader {
 public:
  // The weight must have elements, and be of a floating-point type unless its bits are kept.
  Digest Read(const Weight& weight, const Conversion& conversion = {});
  // Both weights must have floating-point elements, and one shape. `good` is first rounded to the
  // type of `bad`.
  ElementDifference Subtract(const Weight& good, const Weight& bad);

  // Results mean nothing once a read has failed.
  [[nodiscard]] const absl::Status& status() const { return status_; }

 private:
  std::span<const char> ReadBlock(const Weight& weight, std::int64_t first, std::int64_t count);
  void ReadFloats(const Weight& weight, std::int64_t first, std::int64_t count,
                  std::vector<float>& floats);
  const void* ReadConverted(const Weight& weight, std::int64_t first, std::int64_t count,
                            const Conversion& conversion);

  absl::Status status_;
  std::vector<char> bytes_;
  std::vector<float> floats_;
  std::vector<std::uint16_t> halves_;
};

std::int64_t ElementCountOf(std::span<const std::int64_t> shape);

}  // namespace tensortap::analysis
