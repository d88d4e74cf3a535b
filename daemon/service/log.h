// The daemon's log. It keeps spdlog's headers to one file, and users' text to one line.
//
// Threading: StartLog comes before any other thread. The rest may be called from any.
#ifndef TENSORTAP_DAEMON_SERVICE_LOG_H_
#define TENSORTAP_DAEMON_SERVICE_LOG_H_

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

// To `file`, rotated at 1 MiB with one older copy, or to standard error if `file` is empty.
absl::Status StartLog(const std::string& file, const std::string& level, LogFormat format);

// `event` is a fixed word for programs, and `message` a sentence that people need no field for.
void LogInfo(std::string_view event, std::string_view message, LogFields fields = {});
void LogWarning(std::string_view event, std::string_view message, LogFields fields = {});

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SERVICE_LOG_H_
