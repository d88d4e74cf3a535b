// Writes the daemon's log. Only log.cc includes spdlog's headers. Text from users is escaped, so
// that each entry is one line.
//
// Threading: call StartLog before any other thread starts. The rest may be called from any thread.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>

#include "absl/status/status.h"

namespace tensortap {

enum class LogFormat : std::uint8_t { kText, kJson };

struct LogField {
  std::string_view key;
  std::variant<std::string_view, std::int64_t> value;
};
using LogFields = std::initializer_list<LogField>;

// Logs to `file`, rotated at 1 MiB with one older copy, or to standard error if `file` is empty.
absl::Status StartLog(const std::string& file, const std::string& level, LogFormat format);

// `event` is a fixed word for programs. `message` is a sentence for people, and must make sense
// without the fields.
void LogInfo(std::string_view event, std::string_view message, LogFields fields = {});
void LogWarning(std::string_view event, std::string_view message, LogFields fields = {});

}  // namespace tensortap
