#include "common/config/read_config.h"

#include <algorithm>
#include <array>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/text_file.h"
#include "common/base/user_path.h"
#include "common/base/user_text.h"
#include "common/config/check_settings.h"
#include "common/config/findings.h"
#include "common/config/format_config.h"
#include "common/config/host_settings.h"
#include "common/config/keys.h"
#include "common/config/monitor_settings.h"
#include "common/config/task_settings.h"
#include "common/config/tasks.h"
#include "common/config/values.h"
#include "common/formats/json/json_document.h"
#include "proto/abi/gate.h"

namespace tensortap {
namespace {

using Kind = JsonValue::Kind;
using v1::Config;

constexpr char kOverridesOrigin[] = "arguments";
constexpr std::string_view kSmallestConfig = R"({"dump_path": "./dump_path"})";
constexpr std::string_view kSmallestMonitorConfig = R"({"wg_distribution": true})";
constexpr std::string_view kSmallestAccuracyConfig = R"({"run_ut": {}})";

absl::Status From(std::string_view origin, const absl::Status& status) {
  return absl::InvalidArgumentError(absl::StrCat(origin, ": ", status.message()));
}

// `example` is the smallest valid file of this kind, which messages offer as a remedy.
absl::StatusOr<JsonValue> ParseObject(std::string_view bytes,
                                      std::string_view example = kSmallestConfig) {
  if (bytes.size() > kMaxConfigBytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "it is larger than the limit of %d KiB. Shorten it.", kMaxConfigBytes >> 10));
  }
  const absl::StatusOr<std::string> text = ToUtf8(bytes);
  if (!text.ok()) return text.status();
  if (absl::StripAsciiWhitespace(*text).empty()) {
    return absl::InvalidArgumentError(absl::StrCat("it is empty. Write at least ", example, "."));
  }
  absl::StatusOr<JsonValue> document = ParseJson(*text);
  if (document.ok() && document->kind != Kind::kObject) {
    return absl::InvalidArgumentError(absl::StrCat(
        "it holds ", document->Show(), ", but must be an object such as ", example, "."));
  }
  return document;
}

Config::Task ReadTask(const Setting& setting, ConfigFindings& findings) {
  const std::string word = setting.given() ? FoldWord(setting.value->text) : "";
  if (word == "runut" || word == "acccheck") {
    findings.Refuse(
        setting,
        absl::StrCat(
            "which is not a task for a training job. Dump with the task tensor or statistics, "
            "and then run `tensortap ",
            word == "runut" ? "run_ut" : "acc_check", "`."));
  } else if (word == "diffcheck") {
    findings.Refuse(setting,
                    "which names no dump to compare with. Use the task tensor, with \"bench_path\" "
                    "and \"diff_nums\" in its object.");
  } else if (word == "monitor") {
    findings.Refuse(setting,
                    "but the monitor has a config file of its own. Pass that file to TrainerMon.");
  } else {
    const std::vector<std::string_view> names = ConfigTaskNames();
    return FindRow(kTasks, &TaskRow::name, names[ReadChoice(setting, names, findings)]).task;
  }
  return Config::TASK_STATISTICS;
}

Config::Level ReadLevel(const Setting& setting, Config::Task task, ConfigFindings& findings) {
  std::array<std::string_view, kLevels.size()> names;
  std::ranges::transform(kLevels, names.begin(), &LevelRow::name);
  const Config::Level level = kLevels[ReadChoice(setting, names, findings)].level;
  if (task == Config::TASK_STRUCTURE && level == Config::LEVEL_L2) {
    findings.Warn(setting,
                  "but the task structure turns it into mix, as in msprobe. To dump kernels, use "
                  "the task statistics.");
  }
  if (task == Config::TASK_STRUCTURE && level == Config::LEVEL_STATE) {
    findings.Warn(setting,
                  "but the task structure turns it into mix, and records no state. Use the task "
                  "statistics.");
  }
  if (task == Config::TASK_FLIGHT && (level == Config::LEVEL_L2 || level == Config::LEVEL_DEBUG)) {
    findings.Refuse(setting, "but the task flight works at L0, L1 and mix. Use one of those.");
  }
  if (task == Config::TASK_NAN_CHECK && !RecordsCalls(level)) {
    findings.Refuse(setting, "but the task nan_check works at L0, L1 and mix. Use one of those.");
  }
  if (level == Config::LEVEL_STATE && (task == Config::TASK_TENSOR || task == Config::TASK_FLIGHT ||
                                       task == Config::TASK_OVERFLOW_CHECK)) {
    findings.Refuse(setting,
                    absl::StrCat("which records no calls, but the task ", TaskName(task),
                                 " needs them. Use the task statistics, or L0, L1 or mix."));
  }
  if (task == Config::TASK_FREE_BENCHMARK && level != Config::LEVEL_L1) {
    findings.Refuse(setting, "but the task free_benchmark works only on API calls. Use L1.");
  }
  // The probe ignores "level", because it has the key "grad_level" instead.
  if (task == Config::TASK_GRAD_PROBE) return Config::LEVEL_L1;
  return task == Config::TASK_STRUCTURE && level != Config::LEVEL_L0 ? Config::LEVEL_MIX : level;
}

std::string ReadDumpPath(const Setting& setting, ConfigFindings& findings) {
  const std::string& text = setting.value->text;
  if (setting.value->kind != Kind::kString || absl::StripAsciiWhitespace(text).empty() ||
      absl::StrContains(text, '\0')) {
    findings.Refuse(setting, "but must be the path of a folder, such as \"./dump_path\".");
    return "";
  }
  const absl::StatusOr<std::string> path = ResolveUserPath(text);
  if (!path.ok()) {
    findings.Refuse(setting, absl::StrCat("but ", path.status().message()));
    return "";
  }
  if (path->size() >= kMaxDumpPathBytes) {
    findings.Refuse(setting, absl::StrFormat("which is over the limit of %d bytes. Shorten it.",
                                             kMaxDumpPathBytes - 1));
  } else if (absl::StripAsciiWhitespace(text) != text) {
    findings.Warn(setting, "whose leading or trailing spaces become part of the folder's name.");
  } else if (text.starts_with('$') || absl::StrContains(text, "/$")) {
    findings.Warn(setting,
                  "in which $ is an ordinary character, because variables are not expanded.");
  }
  return *path;
}

bool SetsAFilter(const JsonValue& member) {
  const std::string key = FoldWord(member.key);
  return (key == "list" || key == "scope") && !ItemsOf({"", "", &member}).empty();
}

// A user who changes "task" but not the name of its object would lose the filters without notice.
void WarnOfIgnoredFilters(const Settings& top, std::string_view task, ConfigFindings& findings) {
  for (const std::string_view other : ConfigTaskNames()) {
    const Setting object = top[other];
    if (!object.given() || std::ranges::none_of(object.value->items, SetsAFilter)) continue;
    findings.Warn(object.origin,
                  absl::StrFormat("the filters in \"%s\" are ignored, since the task is %s. To use "
                                  "them, rename that object to \"%s\".",
                                  other, task, task));
  }
}

Settings TaskObject(const Settings& top, Config::Task selected, ConfigFindings& findings) {
  const std::string_view task = TaskName(selected);
  const Setting object = top[task];
  Settings settings(task);
  if (ItemsOf(object).empty()) {
    WarnOfIgnoredFilters(top, task, findings);
  } else if (object.value->kind == Kind::kObject) {
    settings.Add(*object.value, object.origin, findings);
  } else {
    findings.Refuse(object, R"(but must be an object, such as {"list": ["attention"]}.)");
  }
  return settings;
}

void CheckAsyncDump(const Setting& setting, const Config& config, ConfigFindings& findings) {
  if (!config.async_dump() || config.level() == Config::LEVEL_L2) return;
  if (config.checksums() && !config.checksums_are_xor()) {
    findings.Refuse(setting,
                    "which can't be combined with the summary_mode md5. Remove one of the two.");
  }
  if (config.task() == Config::TASK_TENSOR && config.list().empty() &&
      config.level() != Config::LEVEL_DEBUG) {
    findings.Refuse(setting,
                    "which under the task tensor would hold a copy of every tensor in memory. Name "
                    "the calls to save in \"tensor.list\", or set it to false.");
  }
}

// As in msprobe, the names in `list` or `scope` overrule the risk level.
void ReadRiskLevel(const Setting& setting, Config& config, ConfigFindings& findings) {
  const auto level = static_cast<Config::RiskLevel>(ReadChoice(setting, kRiskLevelNames, findings));
  const bool records_apis =
      config.level() == Config::LEVEL_L1 || config.level() == Config::LEVEL_MIX;
  if (records_apis && config.list().empty() && config.scope().empty()) config.set_risk_level(level);
}

// msprobe's top-level "precision" chooses how it adds, and our statistics are always precise.
void ReadKeysWithoutEffect(const Settings& top, ConfigFindings& findings) {
  constexpr std::array<std::string_view, 2> kPrecisions = {"high", "low"};
  ReadChoice(top["precision"], kPrecisions, findings);
  if (const Setting load = top["load"]; load.given()) {
    findings.Refuse(load,
                    "but tensortap can't replace a module's inputs with saved ones. Remove it.");
  }
}

Config ReadSettings(const Settings& top, std::string_view file, ConfigFindings& findings) {
  Config config;
  config.set_task(ReadTask(top["task"], findings));
  config.set_level(ReadLevel(top["level"], config.task(), findings));
  if (top["dump_path"].given()) {
    config.set_dump_path(ReadDumpPath(top["dump_path"], findings));
  } else {
    findings.Refuse(file,
                    "\"dump_path\" is missing. Add \"dump_path\": \"./dump_path\", or pass "
                    "dump_path as an argument, or --out as a flag.");
  }
  *config.mutable_steps() = ReadConfigRanges(top["step"], kLargestStep, findings);
  if (config.task() == Config::TASK_FLIGHT && !config.steps().empty()) {
    findings.Warn(
        top["step"],
        "so the flight recorder watches no other step. Remove \"step\" to watch them all.");
  }
  *config.mutable_ranks() = ReadConfigRanges(top["rank"], kLargestRank, findings);
  config.set_idle(!ReadBoolean(top["dump_enable"], findings, /*fallback=*/true));
  config.set_async_dump(ReadBoolean(top["async_dump"], findings));
  config.set_enable_dataloader(ReadBoolean(top["enable_dataloader"], findings));
  config.set_omits_extra_info(!ReadBoolean(top["extra_info"], findings, /*fallback=*/true));
  const Settings task = TaskObject(top, config.task(), findings);
  ReadTaskSettings(task, config, findings);
  ReadHostSettings(top, task, config, findings);
  ReadRiskLevel(top["risk_level"], config, findings);
  ReadKeysWithoutEffect(top, findings);
  CheckAsyncDump(top["async_dump"], config, findings);
  return config;
}

absl::StatusOr<std::string> ReadBytes(const std::string& path) {
  if (path.empty()) {
    return absl::InvalidArgumentError("The config's path is empty. Name a file, or leave it out.");
  }
  const absl::StatusOr<std::string> resolved = ResolveUserPath(path);
  if (!resolved.ok()) return From(EscapeControls(path), resolved.status());
  absl::StatusOr<std::string> bytes = ReadSmallFile(*resolved, kMaxConfigBytes);
  return bytes.ok() ? bytes : From(EscapeControls(*resolved), bytes.status());
}

absl::StatusOr<JsonValue> ReadObject(const std::string& path, std::string_view example) {
  const absl::StatusOr<std::string> bytes = ReadBytes(path);
  if (!bytes.ok()) return bytes.status();
  absl::StatusOr<JsonValue> document = ParseObject(*bytes, example);
  return document.ok() ? document : From(EscapeControls(path), document.status());
}

absl::StatusOr<CheckedConfig> Conclude(const Config& config, const ConfigFindings& findings) {
  if (absl::Status status = findings.status(); !status.ok()) return status;
  return CheckedConfig{.config = config, .warnings = findings.warnings()};
}

}  // namespace

absl::StatusOr<CheckedConfig> ParseConfig(std::string_view bytes, std::string_view name,
                                          std::string_view overrides) {
  const std::string file = EscapeControls(name);
  const absl::StatusOr<JsonValue> document = ParseObject(bytes);
  if (!document.ok()) return From(file, document.status());
  const absl::StatusOr<JsonValue> arguments = ParseJson(overrides.empty() ? "{}" : overrides);
  if (!arguments.ok()) return From(kOverridesOrigin, arguments.status());
  if (arguments->kind != Kind::kObject) {
    return From(kOverridesOrigin, absl::InvalidArgumentError("they must be a JSON object."));
  }

  ConfigFindings findings;
  Settings top;
  top.Add(*document, file, findings);
  top.Add(*arguments, kOverridesOrigin, findings);
  if (!top["dump_path"].given() && IsMeantForMonitor(*document)) {
    return From(file, absl::InvalidArgumentError(
                          "it has the monitor's keys and no \"dump_path\". Give it to TrainerMon, "
                          "or check it with `tensortap config check --monitor`."));
  }
  return Conclude(ReadSettings(top, file, findings), findings);
}

absl::StatusOr<CheckedConfig> ReadConfig(const std::optional<std::string>& path,
                                         std::string_view overrides) {
  if (!path) return ParseConfig(kSmallestConfig, "default config", overrides);
  const absl::StatusOr<std::string> bytes = ReadBytes(*path);
  return bytes.ok() ? ParseConfig(*bytes, *path, overrides) : bytes.status();
}

absl::StatusOr<CheckedConfig> ReadMonitorConfig(const std::string& path,
                                                std::string_view overrides) {
  const absl::StatusOr<JsonValue> document = ReadObject(path, kSmallestMonitorConfig);
  if (!document.ok()) return document.status();
  absl::StatusOr<CheckedConfig> base = ReadConfig(std::nullopt, overrides);
  if (!base.ok()) return base;
  ConfigFindings findings;
  base->config.set_task(Config::TASK_MONITOR);
  const std::string file = EscapeControls(path);
  *base->config.mutable_monitor() = ReadMonitorSettings(*document, file, findings);
  if (FormatCheckSettings(base->config).size() >= kMaxCheckSettingsBytes) {
    findings.Refuse(file, "its settings take over 128 KiB. Name fewer targets.");
  }
  return Conclude(base->config, findings);
}

absl::StatusOr<CheckedConfig> ReadAccuracyConfig(const std::string& path) {
  const absl::StatusOr<JsonValue> document = ReadObject(path, kSmallestAccuracyConfig);
  if (!document.ok()) return document.status();
  ConfigFindings findings;
  Settings top;
  top.Add(*document, EscapeControls(path), findings);
  Config config;
  *config.mutable_accuracy() =
      ReadAccuracySettings(top[top["acc_check"].given() ? "acc_check" : "run_ut"], findings);
  return Conclude(config, findings);
}

absl::StatusOr<CheckedConfig> ChangeConfig(const Config& config, const v1::ConfigChange& change) {
  absl::StatusOr<CheckedConfig> changed = ParseConfig(
      FormatConfig(change.has_replacement() ? change.replacement() : config, change), "options");
  if (changed.ok() && change.has_idle()) changed->config.set_idle(change.idle());
  return changed;
}

}  // namespace tensortap
