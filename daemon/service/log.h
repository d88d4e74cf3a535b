// The daemon's log. It keeps spdlog's headers to one file, and users' text to one line.
//
// Threading: StartLog comes before any other thread. The rest may be called from any.
#ifndef TENSORTAP_DAEMON_SERVICE_LOG_H_
#define TENSORTAP_DAEMON_SERVICE_LOG_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace tensortap {

// To `file`, rotated at 1 MiB with one older copy, or to standard error if `file` is empty.
absl::Status StartLog(const std::string& file, const std::string& level);

void LogInfo(std::string_view message);
void LogWarning(std::string_view message);

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SERVICE_LOG_H_
