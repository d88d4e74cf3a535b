#include "daemon/service/log.h"

#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <cstddef>

#include "absl/strings/str_cat.h"
#include "proto/config/user_text.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxLogBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxLineBytes = 4096;

void Log(spdlog::level::level_enum level, std::string_view message) {
  const std::string line = EscapeControls(Abbreviated(message, kMaxLineBytes));
  spdlog::default_logger_raw()->log(level, spdlog::string_view_t(line));
}

}  // namespace

absl::Status StartLog(const std::string& file, const std::string& level) {
  try {
    spdlog::set_default_logger(
        file.empty() ? spdlog::stderr_logger_mt("tensortapd")
                     : spdlog::rotating_logger_mt("tensortapd", file, kMaxLogBytes, 1));
  } catch (const spdlog::spdlog_ex& error) {
    return absl::InvalidArgumentError(absl::StrCat(error.what(), ". Choose another --log-file."));
  }
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %n[%P] %l: %v");
  spdlog::set_level(spdlog::level::from_str(level));
  spdlog::flush_on(spdlog::level::info);
  return absl::OkStatus();
}

void LogInfo(std::string_view message) { Log(spdlog::level::info, message); }
void LogWarning(std::string_view message) { Log(spdlog::level::warn, message); }

}  // namespace tensortap
