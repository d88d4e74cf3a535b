// What is computed from a tensor's logical elements. Each function reads the payload once, in
// blocks of a few megabytes, and fails only if the source can't be read. All are thread-safe.
#ifndef TENSORTAP_COMMON_FORMATS_ADUMP_SUMMARIES_H_
#define TENSORTAP_COMMON_FORMATS_ADUMP_SUMMARIES_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/source.h"
#include "proto/abi/statistics.h"

namespace tensortap::adump {

// What ComputeStatistics gives for those values as `tensor.type`. Needs has_statistics().
absl::StatusOr<Statistics> TensorStatistics(const Source& source, const Tensor& tensor);

struct InfinityCounts {
  std::uint64_t negative = 0;
  std::uint64_t positive = 0;
};

// Their `inf_count` by sign. A complex element counts as its magnitude. Needs has_statistics().
absl::StatusOr<InfinityCounts> CountInfinities(const Source& source, const Tensor& tensor);

// What ComputeChecksum gives for them, which is dump.json's `md5`. Needs has_values().
absl::StatusOr<std::uint32_t> TensorChecksum(const Source& source, const Tensor& tensor);

// statistic.csv's `MD5 Value`, in hex: of the elements in row-major order, as `tensor.type`, or of
// the payload if the tensor is raw. It must have a payload.
absl::StatusOr<std::string> TensorMd5(const Source& source, const Tensor& tensor);

}  // namespace tensortap::adump

#endif  // TENSORTAP_COMMON_FORMATS_ADUMP_SUMMARIES_H_
