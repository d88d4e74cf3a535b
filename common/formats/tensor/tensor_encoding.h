// A TensorEncoding turns a tensor's elements into a file as they stream by in row-major order.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace tensortap {

class TensorEncoding {
 public:
  virtual ~TensorEncoding() = default;

  // Returns how many bytes of elements the trainer sends.
  [[nodiscard]] virtual std::uint64_t element_bytes() const = 0;

  // The file is the prefix, what Encode gives for each chunk in turn, and the suffix.
  [[nodiscard]] virtual const std::string& prefix() const = 0;
  // A chunk may be cut anywhere. The result is valid as long as `parts` is, and only until the next
  // call.
  virtual std::array<std::string_view, 2> Encode(std::array<std::string_view, 2> parts) = 0;
  [[nodiscard]] virtual std::string Suffix() const = 0;
};

}  // namespace tensortap
