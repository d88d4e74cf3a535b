// The CSV text that the device sends in place of tensors when it computes their statistics.
#ifndef TENSORTAP_COMMON_FORMATS_ADUMP_DEVICE_STATISTICS_H_
#define TENSORTAP_COMMON_FORMATS_ADUMP_DEVICE_STATISTICS_H_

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
  std::string text;  // As the device printed it.
  double value = 0;
};

// The device sees a tensor as it is stored, so padding is in these. A statistic is absent if it was
// not asked for, or the device can't compute it for the type.
struct DeviceStatistics {
  Role role = Role::kInput;
  int slot = 0;
  std::uint64_t size = 0;
  std::string data_type;  // Without "DT_". This and the next may hold any bytes.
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
// DataLoss: a line makes no sense, or comes before any header.
absl::StatusOr<std::vector<DeviceStatistics>> ParseDeviceStatistics(std::string_view text,
                                                                    std::string& header);

// The same for a whole file.
absl::StatusOr<std::vector<DeviceStatistics>> ReadDeviceStatistics(const Source& source);

}  // namespace tensortap::adump

#endif  // TENSORTAP_COMMON_FORMATS_ADUMP_DEVICE_STATISTICS_H_
