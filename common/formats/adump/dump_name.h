// What the path of one of adump's files says. docs/guides/adump.md lists the forms.
#ifndef TENSORTAP_COMMON_FORMATS_ADUMP_DUMP_NAME_H_
#define TENSORTAP_COMMON_FORMATS_ADUMP_DUMP_NAME_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensortap::adump {

enum class Content : std::uint8_t {
  kTensors,     // For ReadDumpFile.
  kStatistics,  // For ParseDeviceStatistics.
  kOverflow,    // For ReadDumpFile, and then OverflowJson on each output.
};

struct DumpName {
  // The file's name without ".csv", as one path component, on one line, of any length.
  std::string stem;
  Content content = Content::kTensors;
  std::string op_type;
  std::string op_name;  // As the path spells it. The header has the true name.
  std::uint64_t task_id = 0;
  std::uint64_t stream_id = 0;
  std::uint64_t timestamp = 0;           // In microseconds.
  std::optional<std::uint64_t> counter;  // Of an op in a captured graph.
  std::string sub_task;                  // FFTS+: "<task type>.<context>.<thread>.<device>".

  // From the folders, where the path has the runtime's own.
  std::optional<std::uint64_t> device;
  std::string model_name;  // This and the next two are a graph op's.
  std::optional<std::uint64_t> model_id;
  std::optional<std::uint64_t> iteration;
};

// InvalidArgument: the path has none of the forms, or the kernel's part of it holds "../".
absl::StatusOr<DumpName> ParseDumpName(std::string_view path);

// `text` as one path component on one line.
std::string AsFileName(std::string_view text);

}  // namespace tensortap::adump

#endif  // TENSORTAP_COMMON_FORMATS_ADUMP_DUMP_NAME_H_
