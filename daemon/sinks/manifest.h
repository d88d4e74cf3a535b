// manifest.json: whether a rank's folder is whole and, if not, what is missing and why.
#ifndef TENSORTAP_DAEMON_SINKS_MANIFEST_H_
#define TENSORTAP_DAEMON_SINKS_MANIFEST_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/sinks/stitcher.h"

namespace tensortap {

struct Gap {
  std::string_view reason;  // One of the constants below.
  std::string detail;
  std::uint64_t count = 0;  // 0 if there is nothing to count.
  std::vector<std::string> examples = {};
};

inline constexpr std::string_view kGapInProgress = "in_progress";
inline constexpr std::string_view kGapCutShort = "cut_short";
inline constexpr std::string_view kGapDroppedRecords = "dropped_records";
inline constexpr std::string_view kGapDeviceStatistics = "device_statistics_lost";
inline constexpr std::string_view kGapTensorFiles = "tensor_files_missing";
inline constexpr std::string_view kGapWriteError = "write_error";
inline constexpr std::string_view kGapOverLimit = "over_limit";
inline constexpr std::string_view kGapKernelError = "kernel_error";
inline constexpr std::string_view kGapNotRecorded = "not_recorded";

struct UnseenWork {
  std::string what;
  std::string where;  // Empty if unknown.
  std::uint64_t count = 0;
};

struct UnmatchedFilter {
  std::string key;
  std::string entry;
  std::vector<std::string> nearest;
};

struct Manifest {
  std::string job;
  std::optional<std::int32_t> rank;
  std::int64_t step = 0;
  std::vector<Gap> missing;
  std::vector<UnseenWork> unseen;
  std::vector<UnmatchedFilter> unmatched_filters;
  std::vector<std::int64_t> unwritten_steps;  // Earlier ones, which may have no manifest to say so.
  StitchedFiles stitched;
};

std::string FormatManifest(const Manifest& manifest);

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SINKS_MANIFEST_H_
