#include "daemon/service/log.h"

#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <cstddef>

#include "absl/strings/str_cat.h"
#include "common/base/user_text.h"
#include "common/formats/json/json_text.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxLogBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxLineBytes = 4096;

LogFormat log_format = LogFormat::kText;

std::string Printable(std::string_view text) {
  return EscapeControls(Abbreviated(text, kMaxLineBytes));
}

std::string JsonMembers(std::string_view event, std::string_view message, LogFields fields) {
  std::string members =
      absl::StrCat(R"("event":")", event, R"(","message":)", Quoted(Printable(message)));
  for (const LogField& field : fields) {
    const auto* const text = std::get_if<std::string_view>(&field.value);
    absl::StrAppend(&members, ",\"", field.key, "\":",
                    text != nullptr ? Quoted(Printable(*text))
                                    : absl::StrCat(std::get<std::int64_t>(field.value)));
  }
  return members;
}

void Log(spdlog::level::level_enum level, std::string_view event, std::string_view message,
         LogFields fields) {
  const std::string line =
      log_format == LogFormat::kJson ? JsonMembers(event, message, fields) : Printable(message);
  spdlog::default_logger_raw()->log(level, spdlog::string_view_t(line));
}

}  // namespace

absl::Status StartLog(const std::string& file, const std::string& level, LogFormat format) {
  try {
    spdlog::set_default_logger(
        file.empty() ? spdlog::stderr_logger_mt("tensortapd")
                     : spdlog::rotating_logger_mt("tensortapd", file, kMaxLogBytes, 1));
  } catch (const spdlog::spdlog_ex& error) {
    return absl::InvalidArgumentError(absl::StrCat(error.what(), ". Choose another --log-file."));
  }
  log_format = format;
  spdlog::set_pattern(format == LogFormat::kJson
                          ? R"({"time":"%Y-%m-%dT%H:%M:%S.%e%z","level":"%l","daemon_pid":%P,%v})"
                          : "%Y-%m-%dT%H:%M:%S.%e%z %n[%P] %l: %v");
  spdlog::set_level(spdlog::level::from_str(level));
  spdlog::flush_on(spdlog::level::info);
  return absl::OkStatus();
}

void LogInfo(std::string_view event, std::string_view message, LogFields fields) {
  Log(spdlog::level::info, event, message, fields);
}

void LogWarning(std::string_view event, std::string_view message, LogFields fields) {
  Log(spdlog::level::warn, event, message, fields);
}

}  // namespace tensortap
