// Lists the tensors of a safetensors file. The file begins with the length of a JSON header, in
// eight bytes. The header says where each tensor's elements are, in row-major order.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/abi/statistics.h"

namespace tensortap {

// This is the format's own limit.
inline constexpr std::uint64_t kMaxSafetensorsHeaderBytes = 100'000'000;

struct StoredTensor {
  std::string name;
  // This is kUnknown for a dtype that we can't read, whose bytes are then not checked.
  ElementType type = ElementType::kUnknown;
  std::vector<std::int64_t> shape;
  std::uint64_t offset = 0;  // It counts from the start of the file.
  std::uint64_t bytes = 0;
};

// Reads only the header. Every tensor lies inside the file. An error names the file and a remedy.
absl::StatusOr<std::vector<StoredTensor>> ListSafetensors(const std::string& path);

}  // namespace tensortap
