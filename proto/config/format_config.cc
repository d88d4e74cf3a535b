#include "proto/config/format_config.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/config/json_document.h"
#include "proto/config/keys.h"

namespace tensortap {
namespace {

using v1::Config;

template <typename Strings>
std::string StringList(const Strings& strings) {
  const auto append = [](std::string* out, std::string_view text) { *out += QuoteJson(text); };
  return absl::StrCat("[", absl::StrJoin(strings, ", ", append), "]");
}

std::string RangeList(const google::protobuf::RepeatedPtrField<Config::Range>& ranges) {
  const auto append = [](std::string* out, const Config::Range& range) {
    *out += range.first() == range.last()
                ? absl::StrCat(range.first())
                : absl::StrCat("\"", range.first(), "-", range.last(), "\"");
  };
  return absl::StrCat("[", absl::StrJoin(ranges, ", ", append), "]");
}

std::string DataModeList(const Config::DataMode& mode) {
  std::vector<std::string_view> names;
  if (mode.forward() != mode.backward())
    names.emplace_back(mode.forward() ? "forward" : "backward");
  if (mode.input() != mode.output()) names.emplace_back(mode.input() ? "input" : "output");
  if (names.empty()) names.emplace_back("all");
  return StringList(names);
}

std::string Member(std::string_view key, std::string_view value) {
  return absl::StrCat("\"", key, "\": ", value);
}

std::string TaskObject(const Config& config) {
  std::vector<std::string> members = {Member("scope", StringList(config.scope())),
                                      Member("list", StringList(config.list())),
                                      Member("data_mode", DataModeList(config.data_mode()))};
  if (config.task() == Config::TASK_STATISTICS) {
    members.push_back(Member("tensor_list", StringList(config.tensor_list())));
  }
  if (config.task() == Config::TASK_STATISTICS || config.task() == Config::TASK_TENSOR) {
    members.push_back(Member("summary_mode", QuoteJson(config.checksums() ? "md5" : "statistics")));
  }
  if (config.task() == Config::TASK_OVERFLOW_CHECK) {
    members.push_back(Member("overflow_nums", absl::StrCat(config.overflow_nums())));
  }
  return absl::StrCat("{\n    ", absl::StrJoin(members, ",\n    "), "\n  }");
}

}  // namespace

std::string_view TaskName(Config::Task task) {
  return Config::Task_IsValid(task) ? kTaskNames[task] : "unknown";
}

std::string_view LevelName(Config::Level level) {
  return Config::Level_IsValid(level) ? kLevelNames[level] : "unknown";
}

std::string FormatConfig(const Config& config) {
  const std::vector<std::string> members = {
      Member("task", QuoteJson(TaskName(config.task()))),
      Member("dump_path", QuoteJson(config.dump_path())),
      Member("level", QuoteJson(LevelName(config.level()))),
      Member("step", RangeList(config.steps())),
      Member("rank", RangeList(config.ranks())),
      Member("async_dump", config.async_dump() ? "true" : "false"),
      Member("enable_dataloader", config.enable_dataloader() ? "true" : "false"),
      Member(TaskName(config.task()), TaskObject(config))};
  return absl::StrCat("{\n  ", absl::StrJoin(members, ",\n  "), "\n}\n");
}

}  // namespace tensortap
