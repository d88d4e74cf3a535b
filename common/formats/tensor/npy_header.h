// Writes and reads the header of NumPy's .npy format, which is all that precedes the elements.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/formats/tensor/tensor_layout.h"
#include "proto/abi/statistics.h"

namespace tensortap {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
// A reader need not look further into a file than this. NumPy's own limit is similar.
inline constexpr std::uint64_t kMaxNpyHeaderBytes = 10'240;

struct NpyHeader {
  TensorLayout layout;
  bool is_column_major = false;
  std::uint64_t header_bytes = 0;
  std::uint64_t element_bytes = 0;  // This many bytes of elements should follow the header.
};

// Returns the header for elements in row-major order. `type` must be one that NumPy has.
std::string FormatNpyHeader(ElementType type, std::span<const std::int64_t> shape);

// Parses the header at the start of a file. Only little-endian arrays of numbers are accepted.
// DataLoss: the message is a clause about the file, such as "its header is cut short or too long".
absl::StatusOr<NpyHeader> ParseNpyHeader(std::string_view file_start);

}  // namespace tensortap
