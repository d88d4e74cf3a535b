// Decodes a row that a training check sent. A row is an object whose values are numbers, texts and
// tensors, alone or in lists. A key that is absent, or whose value has another type, reads as
// empty.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "daemon/ring/byte_reader.h"
#include "daemon/ring/definition_table.h"
#include "daemon/ring/device_queue.h"

namespace tensortap {

// A tensor's shape, dtype and statistics. If it has no statistics, those numbers are NaN.
struct MeasuredTensor {
  static constexpr double kNone = std::numeric_limits<double>::quiet_NaN();

  double max = kNone;
  double min = kNone;
  double mean = kNone;
  double norm = kNone;
  double nans = kNone;
  bool has_statistics = false;
  std::uint32_t checksum = 0;
  std::uint64_t payload = 0;
  std::vector<std::int64_t> shape;
  std::string dtype;
};

// Returns the shape as Python prints a list, such as "[6, 4]".
std::string ShapeText(const MeasuredTensor& tensor);

class CheckRow {
 public:
  // `record` must have passed CheckRecord, and must outlive the row.
  CheckRow(std::string_view record, const DefinitionTable& definitions, const DeviceQueue& device);

  [[nodiscard]] std::string_view Text(std::string_view key) const;
  // A tensor counts as its largest element, so that a trainer can send a number without waiting for
  // its device.
  [[nodiscard]] double Number(std::string_view key, double usual = 0) const;
  [[nodiscard]] std::int64_t Integer(std::string_view key) const;
  [[nodiscard]] std::vector<double> Numbers(std::string_view key) const;
  [[nodiscard]] const MeasuredTensor& Tensor(std::string_view key) const;
  [[nodiscard]] const std::vector<MeasuredTensor>& Tensors(std::string_view key) const;

  // Returns whether a device failed to deliver the statistics of one of the row's tensors.
  [[nodiscard]] bool has_lost_statistics() const { return has_lost_statistics_; }

 private:
  struct Field {
    std::string_view text;
    std::vector<double> numbers;
    std::vector<MeasuredTensor> tensors;
  };

  [[nodiscard]] const Field& Find(std::string_view key) const;
  void ReadValue(Field& field);
  void ReadTensor(Field& field);

  ByteReader reader_;
  const DefinitionTable& definitions_;
  const DeviceQueue& device_;
  absl::flat_hash_map<std::string_view, Field> fields_;
  bool has_lost_statistics_ = false;
};

}  // namespace tensortap
