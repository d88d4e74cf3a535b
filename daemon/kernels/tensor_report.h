// One tensor of a kernel, as dump.json and statistic.csv give it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/formats/adump/device_statistics.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/dump_name.h"
#include "common/formats/adump/source.h"
#include "daemon/calls/value_writer.h"
#include "proto/config.pb.h"

namespace tensortap {

struct TensorReport {
  adump::Role role = adump::Role::kInput;
  int slot = 0;
  std::uint64_t size = 0;
  std::string_view type = "ascend.Tensor";
  std::string data_type;
  std::string format;
  adump::Shape shape;

  // These hold the JSON members of the tensor's description, and those of the "tensortap" object in
  // it. Each member is followed by a comma.
  std::string members;
  std::string extension;
  ValueFindings findings;

  // These are the tensor's cells in statistic.csv. A cell is empty if it has no value.
  std::array<std::string, v1::Config::Statistic_ARRAYSIZE> cells;
  std::string md5;
};

// Fails only if the source can't be read.
absl::StatusOr<TensorReport> ReportTensor(const adump::Source& source, const adump::Tensor& tensor,
                                          const v1::Config& config);
TensorReport ReportDeviceStatistics(const adump::DeviceStatistics& row);

// `data_name` is empty if the tensor isn't saved.
std::string FormatDescription(const TensorReport& tensor, const std::string& data_name);

// These return lines of statistic.csv, with their line breaks.
std::string FormatStatisticsHeader(const v1::Config& config);
std::string FormatStatisticsRow(const adump::DumpName& kernel, const TensorReport& tensor,
                                const v1::Config& config);
// These do the same with MindSpore's own columns.
std::string FormatMindSporeHeader(const v1::Config& config);
std::string FormatMindSporeRow(const adump::DumpName& kernel, const TensorReport& tensor,
                               const v1::Config& config);

}  // namespace tensortap
