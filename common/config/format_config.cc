#include "common/config/format_config.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/spelling.h"
#include "common/config/keys.h"
#include "common/formats/json/json_document.h"
#include "google/protobuf/json/json.h"

namespace tensortap {
namespace {

using v1::Config;
using v1::ConfigChange;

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

// Word and List write a member with the changed value if there is one, or else the current value.
std::string Word(std::string_view key, bool is_changed, std::string_view changed,
                 std::string_view current) {
  return Member(key, QuoteJson(is_changed ? changed : current));
}

std::string List(std::string_view key, bool is_changed, const ConfigChange::Words& changed,
                 std::string_view current) {
  return Member(key, is_changed ? StringList(changed.words()) : current);
}

std::string SummaryMode(const Config& config, const ConfigChange& change) {
  std::vector<std::string_view> words;
  if (change.has_summary_mode()) {
    words = absl::StrSplit(change.summary_mode(), ',');
  } else {
    for (const int statistic : config.statistics()) {
      words.push_back(Config::Statistic_IsValid(statistic) ? kSummaryNames[statistic] : "unknown");
    }
    if (config.checksums()) words.emplace_back(config.checksums_are_xor() ? "xor" : "md5");
    if (words.empty()) words.emplace_back("statistics");
  }
  return words.size() == 1 ? QuoteJson(words.front()) : StringList(words);
}

std::string ToJson(const google::protobuf::Message& message) {
  google::protobuf::json::PrintOptions options;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  return google::protobuf::json::MessageToJsonString(message, &json, options).ok() ? json : "";
}

void AddCheckMembers(const Config& config, std::vector<std::string>& members) {
  if (const v1::ProbeSettings& probe = config.probe(); config.has_probe()) {
    members.insert(
        members.end(),
        {Member("grad_level", QuoteJson(v1::ProbeSettings::Level_Name(probe.grad_level()))),
         Member("param_list", StringList(probe.param_list())),
         Member("bounds", absl::StrCat("[", absl::StrJoin(probe.bounds(), ", "), "]"))});
  } else if (config.has_perturbation()) {
    const JsonValue object = ParseJson(ToJson(config.perturbation())).value_or(JsonValue());
    for (const JsonValue& item : object.items) members.push_back(Member(item.key, item.Show()));
  }
  const std::string& address = config.checker_address();
  const std::size_t colon = address.rfind(':');
  if (colon == std::string::npos) return;
  members.insert(members.end(), {Member("online_run_ut", "true"),
                                 Member("host", QuoteJson(address.substr(0, colon))),
                                 Member("port", QuoteJson(address.substr(colon + 1))),
                                 Member("tls_path", QuoteJson(config.checker_tls_path()))});
}

void AddHostMembers(const v1::HostSettings& host, std::vector<std::string>& members) {
  if (!host.slice().empty()) members.push_back(Member("slice", FormatSlices(host)));
  if (!host.request_id().empty()) {
    members.push_back(Member("request_id", QuoteJson(host.request_id())));
  }
  if (!host.custom_api().empty()) {
    members.push_back(Member("custom_api", StringList(host.custom_api())));
  }
}

// A window in `change` replaces that of `flight`.
void AddFlightMembers(const Config::Flight& flight, const ConfigChange& change,
                      std::vector<std::string>& members) {
  const auto add = [&members](bool is_given, std::string_view key, const absl::AlphaNum& value) {
    if (is_given) members.push_back(Member(key, value.Piece()));
  };
  const auto threshold = [](double value) {
    return value < 0 ? "false" : absl::StrFormat("%.17g", value);
  };
  add(change.has_flight_steps(), "window", QuoteJson(change.flight_steps()));
  add(!change.has_flight_steps() && flight.steps() != 0, "window", flight.steps());
  add(flight.max_bytes() != 0, "max_memory", flight.max_bytes());
  add(flight.spike_factor() != 0, "spike_factor", threshold(flight.spike_factor()));
  add(flight.hang_seconds() != 0, "hang_seconds", threshold(flight.hang_seconds()));
  add(!flight.command().empty(), "command", StringList(flight.command()));
  add(!flight.webhook().empty(), "webhook", QuoteJson(flight.webhook()));
}

std::string FormatTaskObject(const Config& config, const ConfigChange& change,
                             std::string_view task) {
  std::vector<std::string> members = {
      List("scope", change.has_scope(), change.scope(), StringList(config.scope())),
      List("list", change.has_list(), change.list(), StringList(config.list())),
      List("data_mode", change.has_data_mode(), change.data_mode(),
           DataModeList(config.data_mode()))};
  if (task == TaskName(Config::TASK_GRAD_PROBE)) members.clear();
  if (task == TaskName(config.task())) AddCheckMembers(config, members);
  const bool is_statistics = task == TaskName(Config::TASK_STATISTICS);
  const bool is_flight = task == TaskName(Config::TASK_FLIGHT);
  const bool is_tensor = task == TaskName(Config::TASK_TENSOR);
  if (is_statistics || task == TaskName(Config::TASK_NAN_CHECK) || change.has_tensor_list()) {
    members.push_back(List("tensor_list", change.has_tensor_list(), change.tensor_list(),
                           StringList(config.tensor_list())));
  }
  if (is_statistics || is_flight || is_tensor || change.has_summary_mode()) {
    members.push_back(Member("summary_mode", SummaryMode(config, change)));
  }
  if (is_statistics && config.level() == Config::LEVEL_L2) {
    members.push_back(
        Member("device", QuoteJson(config.statistics_on_device() ? "device" : "host")));
    if (config.low_precision()) members.push_back(Member("precision", QuoteJson("low")));
  }
  if (change.has_file_format() || (is_tensor && config.level() == Config::LEVEL_L2)) {
    members.push_back(Word("file_format", change.has_file_format(), change.file_format(),
                           config.raw_files() ? "bin" : "npy"));
  }
  if (change.has_overflow_nums()) {
    members.push_back(Member("overflow_nums", QuoteJson(change.overflow_nums())));
  } else if (task == TaskName(Config::TASK_OVERFLOW_CHECK) && config.overflow_nums() != 0) {
    members.push_back(Member("overflow_nums", absl::StrCat(config.overflow_nums())));
  }
  if (is_statistics || is_tensor) AddHostMembers(config.host(), members);
  if (is_tensor && !config.bench_path().empty()) {
    members.insert(members.end(), {Member("bench_path", QuoteJson(config.bench_path())),
                                   Member("diff_nums", absl::StrCat(config.overflow_nums()))});
  }
  AddFlightMembers(is_flight ? config.flight() : Config::Flight(), change, members);
  return absl::StrCat("{\n    ", absl::StrJoin(members, ",\n    "), "\n  }");
}

std::vector<std::string> TopLevelMembers(const Config& config, const ConfigChange& change) {
  // A misspelt task is refused under "task". The task's object then keeps its old name, so that the
  // same word is not also reported as an unknown key.
  std::string_view task = TaskName(config.task());
  const std::vector<std::string_view> tasks = ConfigTaskNames();
  if (const auto index = FindWord(change.task(), tasks)) task = tasks[*index];
  std::vector<std::string> members = {
      Word("task", change.has_task(), change.task(), task),
      Word("dump_path", change.has_dump_path(), change.dump_path(), config.dump_path()),
      Word("level", change.has_level(), change.level(), LevelName(config.level())),
      List("step", change.has_step(), change.step(), RangeList(config.steps())),
      List("rank", change.has_rank(), change.rank(), RangeList(config.ranks())),
      Member("async_dump", config.async_dump() ? "true" : "false"),
      Member("enable_dataloader", config.enable_dataloader() ? "true" : "false")};
  if (config.idle() || config.host().watches_file()) {
    members.push_back(Member("dump_enable", config.idle() ? "false" : "true"));
  }
  if (config.risk_level() != Config::RISK_LEVEL_ALL) {
    members.push_back(Member("risk_level", QuoteJson(RiskLevelName(config.risk_level()))));
  }
  if (config.omits_extra_info()) members.push_back(Member("extra_info", "false"));
  if (const auto& namespaces = config.host().custom_op_namespaces(); !namespaces.empty()) {
    members.push_back(Member("custom_op_namespaces", StringList(namespaces)));
  }
  const v1::HostSettings& host = config.host();
  if (change.has_tokens() ? change.tokens() : host.tokens()) {
    members.push_back(Member("tokens", "true"));
  }
  if (change.has_token_axis()) {
    members.push_back(Member("token_axis", QuoteJson(change.token_axis())));
  } else if (host.has_token_axis()) {
    members.push_back(Member("token_axis", absl::StrCat(host.token_axis())));
  }
  members.push_back(Member(task, FormatTaskObject(config, change, task)));
  return members;
}

}  // namespace

std::string FormatCheckSettings(const Config& config) {
  if (config.check_case() == Config::CHECK_NOT_SET) return "";
  const auto* const check = Config::descriptor()->FindFieldByNumber(config.check_case());
  return ToJson(Config::GetReflection()->GetMessage(config, check));
}

std::string FormatHostSettings(const Config& config) { return ToJson(config.host()); }

std::string FormatSlices(const v1::HostSettings& host) {
  const auto append = [](std::string* out, const auto& slice) { *out += ToJson(slice); };
  return absl::StrCat("[", absl::StrJoin(host.slice(), ", ", append), "]");
}

std::string_view RiskLevelName(Config::RiskLevel level) {
  return Config::RiskLevel_IsValid(level) ? kRiskLevelNames[level] : "unknown";
}

std::string FormatConfig(const Config& config, const ConfigChange& change) {
  return absl::StrCat("{\n  ", absl::StrJoin(TopLevelMembers(config, change), ",\n  "), "\n}\n");
}

std::string FormatMembers(const Config& config, std::span<const std::string_view> keys) {
  std::vector<std::string> members = TopLevelMembers(config, {});
  std::erase_if(members, [&](const std::string& member) {
    return std::ranges::none_of(
        keys, [&](std::string_view key) { return member.starts_with(Member(key, "")); });
  });
  return absl::StrCat("{", absl::StrJoin(members, ", "), "}");
}

}  // namespace tensortap
