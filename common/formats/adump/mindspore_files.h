// Reads the files of MindSpore's own kernel dump, which doesn't go through CANN. That dump has one
// .npy file for each tensor, or rows in a statistic.csv.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/adump/device_statistics.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/dump_name.h"
#include "common/formats/adump/source.h"

namespace tensortap::adump {

struct MindSporeTensorName {
  DumpName kernel;
  Role role = Role::kInput;
  int slot = 0;
  std::string format;
  // The type is empty if the name gives none. The file of a "BFloat16" holds float32.
  std::string data_type;
};

// Reads "<type>.<name>.<task>.<stream>.<time>.<input|output>.<slot>.<format>[.<dtype>].npy".
// InvalidArgument: it has another form.
absl::StatusOr<MindSporeTensorName> ParseMindSporeTensorName(std::string_view file_name);

// Reads only the header. DataLoss: the file is cut short or corrupt, or is not a little-endian
// array of numbers in row-major order.
absl::StatusOr<Tensor> ReadNpy(const Source& source);

// Returns MindSpore's name for the type of a tensor that ReadNpy gave.
std::string MindSporeTypeName(std::int32_t data_type);

struct MindSporeStatistics {
  DumpName kernel;
  std::string true_name;
  DeviceStatistics tensor;
};

// `text` is whole lines, of which the first is the header. DataLoss: a line is malformed.
absl::StatusOr<std::vector<MindSporeStatistics>> ParseMindSporeStatistics(std::string_view text);

}  // namespace tensortap::adump
