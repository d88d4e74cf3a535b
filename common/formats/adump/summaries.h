// Computes statistics and checksums from a tensor's logical elements. Each function reads the
// payload once, in blocks of a few megabytes, and fails only if the source can't be read. All are
// thread-safe.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/source.h"
#include "proto/abi/statistics.h"

namespace tensortap::adump {

// Returns what ComputeStatistics gives for the values as `tensor.type`. Requires has_statistics().
absl::StatusOr<Statistics> TensorStatistics(const Source& source, const Tensor& tensor);

struct InfinityCounts {
  std::uint64_t negative = 0;
  std::uint64_t positive = 0;
};

// Counts the infinities by sign. A complex element counts as its magnitude. Requires
// has_statistics().
absl::StatusOr<InfinityCounts> CountInfinities(const Source& source, const Tensor& tensor);

// Returns what ComputeChecksum gives for the values, which is dump.json's `md5`. Requires
// has_values().
absl::StatusOr<std::uint32_t> TensorChecksum(const Source& source, const Tensor& tensor);

// Returns statistic.csv's `MD5 Value`, in hex. It covers the elements in row-major order, as
// `tensor.type`, or the payload if the tensor is raw. The tensor must have a payload.
absl::StatusOr<std::string> TensorMd5(const Source& source, const Tensor& tensor);

}  // namespace tensortap::adump
