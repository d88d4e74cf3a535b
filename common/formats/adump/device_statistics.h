// Parses the CSV text that the device sends in place of tensors when it computes their statistics
// itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/source.h"

namespace tensortap::adump {

inline constexpr std::size_t kMaxDeviceStatisticsBytes = std::size_t{16} << 20;

struct DeviceNumber {
  std::string text;  // This is the number as the device printed it.
  double value = 0;
};

// The device sees a tensor as it is stored, so its statistics include any padding. A statistic is
// absent if it was not asked for, or if the device can't compute it for the type.
struct DeviceStatistics {
  Role role = Role::kInput;
  int slot = 0;
  std::uint64_t size = 0;
  // The type has no prefix "DT_". The type and the format may hold any bytes.
  std::string data_type;
  std::string format;
  ElementType type = ElementType::kUnknown;
  Shape shape;
  std::optional<DeviceNumber> max;
  std::optional<DeviceNumber> min;
  std::optional<DeviceNumber> mean;
  std::optional<DeviceNumber> norm;
  std::optional<std::uint64_t> count;
  std::optional<std::uint64_t> nan_count;
  std::optional<std::uint64_t> negative_inf_count;
  std::optional<std::uint64_t> positive_inf_count;
};

// An op with many tensors sends several texts under one name, and only the first has a header line.
// Pass them joined, or one at a time with the same `header`, which keeps the last header line seen.
// DataLoss: a line is malformed, or comes before any header.
absl::StatusOr<std::vector<DeviceStatistics>> ParseDeviceStatistics(std::string_view text,
                                                                    std::string& header);

// Calls ParseDeviceStatistics for a whole file.
absl::StatusOr<std::vector<DeviceStatistics>> ReadDeviceStatistics(const Source& source);

}  // namespace tensortap::adump
