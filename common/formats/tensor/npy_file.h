// Writes a tensor as a .npy file. A type that NumPy lacks, such as bfloat16, is widened.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "common/formats/tensor/tensor_encoding.h"
#include "proto/abi/statistics.h"

namespace tensortap {

class NpyFile final : public TensorEncoding {
 public:
  // Returns nothing if the type is unknown, a size is negative, or the tensor is too large for any
  // file.
  static std::optional<NpyFile> For(ElementType type, std::span<const std::int64_t> shape);

  [[nodiscard]] std::uint64_t element_bytes() const override { return element_bytes_; }
  [[nodiscard]] const std::string& prefix() const override { return header_; }
  std::array<std::string_view, 2> Encode(std::array<std::string_view, 2> parts) override;
  [[nodiscard]] std::string Suffix() const override { return ""; }

 private:
  NpyFile() = default;

  ElementType type_ = ElementType::kUnknown;
  std::uint64_t element_bytes_ = 0;
  std::string header_;
  std::string narrow_;  // Between chunks, this holds the start of an element that was cut.
  std::string wide_;
};

}  // namespace tensortap
