// Reads the elements of a .npy file, or of a .pt file with one tensor.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/tensor/tensor_layout.h"
#include "proto/abi/statistics.h"

namespace tensortap {

class TensorFile {
 public:
  // An error names the file. A pickle is read as data, and nothing in it is run.
  static absl::StatusOr<TensorFile> Open(const std::string& path);

  // Writes the next elements to `out` in row-major order, and returns how many numbers it wrote,
  // which is 0 at the end. A complex or packed element takes two numbers.
  std::size_t Read(std::span<double> out);
  [[nodiscard]] Statistics Describe() const;
  [[nodiscard]] const std::vector<std::int64_t>& shape() const { return layout_.shape; }
  [[nodiscard]] bool is_empty() const { return count_ == 0; }

 private:
  std::shared_ptr<const char> mapping_;
  const char* first_ = nullptr;
  TensorLayout layout_;
  std::int64_t count_ = 0;
  std::int64_t done_ = 0;
  std::int64_t position_ = 0;
  std::vector<std::int64_t> index_;
};

}  // namespace tensortap
