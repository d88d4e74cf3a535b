// Parses the path of one of adump's files. docs/guides/adump.md lists the forms.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensortap::adump {

enum class Content : std::uint8_t {
  kTensors,     // Read the file with ReadDumpFile.
  kStatistics,  // Read the file with ParseDeviceStatistics.
  kOverflow,    // Read the file with ReadDumpFile, and each output with OverflowJson.
};

struct DumpName {
  // The stem is the file's name without ".csv". It is one path component on one line, of any
  // length.
  std::string stem;
  Content content = Content::kTensors;
  std::string op_type;
  std::string op_name;  // This is the spelling in the path. The header has the true name.
  std::uint64_t task_id = 0;
  std::uint64_t stream_id = 0;
  std::uint64_t timestamp = 0;           // The time is in microseconds.
  std::optional<std::uint64_t> counter;  // Only an op in a captured graph has a counter.
  std::string sub_task;  // Under FFTS+ this is "<task type>.<context>.<thread>.<device>".

  // The members below come from the folders, if the path has those that the runtime makes.
  std::optional<std::uint64_t> device;
  std::string model_name;  // Only an op in a graph has this member and the next two.
  std::optional<std::uint64_t> model_id;
  std::optional<std::uint64_t> iteration;
};

// InvalidArgument: the path has none of the forms, or the kernel's part of it holds "../".
absl::StatusOr<DumpName> ParseDumpName(std::string_view path);

// Returns `text` as one path component on one line.
std::string AsFileName(std::string_view text);

}  // namespace tensortap::adump
