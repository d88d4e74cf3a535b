#include "client/stats/xor_checksum.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <span>

#include "client/stats/row_major.h"

namespace tensortap {
namespace {

// This is a multiple of every element's size, and of a word's.
constexpr std::size_t kGatheredBytes = 8192;

std::uint64_t XorOfWords(std::span<const std::byte> bytes) {
  std::uint64_t sum = 0;
  std::uint64_t word = 0;
  const std::size_t whole = bytes.size() / sizeof word * sizeof word;
  for (std::size_t at = 0; at < whole; at += sizeof word) {
    std::memcpy(&word, &bytes[at], sizeof word);
    sum ^= word;
  }
  word = 0;
  std::memcpy(&word, bytes.data() + whole, bytes.size() - whole);
  return sum ^ word;
}

}  // namespace

std::uint64_t ComputeXor(const TensorView& tensor) {
  const std::int64_t total = tensor.ElementCount();
  if (total <= 0) return 0;
  const std::size_t size = ElementSize(tensor.type);
  if (IsRowMajor(tensor)) {
    return XorOfWords({static_cast<const std::byte*>(tensor.data), total * size});
  }
  alignas(std::max_align_t) std::array<std::byte, kGatheredBytes> gathered{};
  const auto per_part = static_cast<std::int64_t>(kGatheredBytes / size);
  std::uint64_t sum = 0;
  for (std::int64_t first = 0; first < total; first += per_part) {
    const std::int64_t count = std::min(per_part, total - first);
    CopyRowMajor(tensor, first, count, gathered.data());
    sum ^= XorOfWords({gathered.data(), count * size});
  }
  return sum;
}

}  // namespace tensortap
