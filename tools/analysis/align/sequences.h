// Pairs the calls of two sequences in order, in time that grows linearly with their length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace tensortap::analysis {

// A Token holds hashes of the properties that make two calls alike.
struct Token {
  // Returns whether both are the same operator at the same line, on tensors of the same shapes.
  [[nodiscard]] bool Repeats(const Token& other) const {
    return kind == other.kind && site == other.site && shapes == other.shapes &&
           gradients == other.gradients;
  }

  std::uint32_t kind = 0;  // Only calls of the same kind are paired.
  std::uint32_t site = 0;  // Identifies the source line, or is 0 if that is unknown.
  std::uint32_t shapes = 0;
  std::uint32_t gradients = 0;
  std::uint32_t arguments = 0;
  float size = 0;  // The sum of the outputs' norms.
};

// Returns pairs of indices into `left` and `right`, both in ascending order.
std::vector<std::pair<std::size_t, std::size_t>> AlignSequences(std::span<const Token> left,
                                                                std::span<const Token> right);

}  // namespace tensortap::analysis
