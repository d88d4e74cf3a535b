// Writes a tensor as a file that torch.load opens. The file is an uncompressed ZIP archive with a
// pickle that rebuilds the tensor, and with the elements as its last member. libzip is not used,
// because the elements arrive in chunks and must be aligned to 64 bytes.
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

// Returns the name by which a tensor's pickle gives its type. That is a storage class such as
// FloatStorage, or for the newer types, which have no such class, the name of the dtype.
std::string_view TorchTypeName(ElementType type);

class TorchArchive final : public TensorEncoding {
 public:
  // Returns nothing if the type is unknown, a size is negative, or the tensor is too large for any
  // file.
  static std::optional<TorchArchive> For(ElementType type, std::span<const std::int64_t> shape);

  [[nodiscard]] std::uint64_t element_bytes() const override { return element_bytes_; }
  [[nodiscard]] const std::string& prefix() const override { return prefix_; }
  std::array<std::string_view, 2> Encode(std::array<std::string_view, 2> parts) override;
  [[nodiscard]] std::string Suffix() const override;

 private:
  TorchArchive() = default;

  std::string prefix_;
  std::string directory_;  // This is the central directory without the elements' entry.
  std::uint64_t elements_header_offset_ = 0;
  std::uint64_t element_bytes_ = 0;
  std::uint32_t elements_crc_ = 0;
};

}  // namespace tensortap
