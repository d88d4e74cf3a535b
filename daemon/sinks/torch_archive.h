// The bytes around a tensor's elements that make a file which torch.load opens: an uncompressed ZIP
// archive with a pickle that rebuilds the tensor, and the elements as its last member.
#ifndef TENSORTAP_DAEMON_SINKS_TORCH_ARCHIVE_H_
#define TENSORTAP_DAEMON_SINKS_TORCH_ARCHIVE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "proto/statistics.h"

namespace tensortap {

class TorchArchive {
 public:
  // Empty if the type is unknown, a size is negative, or the elements outnumber any file.
  static std::optional<TorchArchive> For(ElementType type, std::span<const std::int64_t> shape);

  // The file is the prefix, the elements in row-major order, and the suffix.
  [[nodiscard]] const std::string& prefix() const { return prefix_; }
  [[nodiscard]] std::uint64_t element_bytes() const { return element_bytes_; }
  [[nodiscard]] std::string Suffix(std::uint32_t elements_crc) const;

 private:
  TorchArchive() = default;

  std::string prefix_;
  std::string directory_;  // The central directory, less the elements' entry.
  std::uint64_t elements_header_offset_ = 0;
  std::uint64_t element_bytes_ = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SINKS_TORCH_ARCHIVE_H_
