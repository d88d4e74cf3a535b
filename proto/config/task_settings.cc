#include "proto/config/task_settings.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "proto/config/user_text.h"
#include "proto/config/values.h"

namespace tensortap {
namespace {

using v1::Config;
using NameParts = std::vector<std::string_view>;

constexpr std::array<std::string_view, 2> kSummaryModes = {"statistics", "md5"};
constexpr std::array<std::string_view, 2> kFileFormats = {"npy", "bin"};
constexpr std::array<std::string_view, 3> kCheckModes = {"all", "aicore", "atomic"};
constexpr std::array<std::string_view, 5> kDataModes = {"all", "forward", "backward", "input",
                                                        "output"};

bool IsDirection(std::string_view part) { return part == "forward" || part == "backward"; }

bool IsCounter(std::string_view part) {
  return !part.empty() && part.find_first_not_of("0123456789") == std::string_view::npos;
}

// Any prefix will do, since register_custom_api makes new ones.
bool IsApiName(const NameParts& parts) {
  return parts.size() >= 4 && IsCounter(parts[parts.size() - 2]) && IsDirection(parts.back());
}

bool IsModuleName(const NameParts& parts) {
  return parts.size() >= 4 && (parts.front() == "Module" || parts.front() == "Cell") &&
         IsDirection(parts[parts.size() - 2]) && IsCounter(parts.back());
}

// What a scope's end should have been at this level, or nothing if it is fine.
std::optional<std::string> ExpectedName(std::string_view name, Config::Level level) {
  constexpr std::string_view kApi = "an API call, such as \"Functional.linear.0.forward\"";
  constexpr std::string_view kModule = "a module call, such as \"Module.head.Linear.forward.0\"";
  const NameParts parts = absl::StrSplit(name, '.');
  if (level == Config::LEVEL_L1 && !IsApiName(parts)) return std::string(kApi);
  if (level == Config::LEVEL_L0 && !IsModuleName(parts)) return std::string(kModule);
  if (!IsApiName(parts) && !IsModuleName(parts)) return absl::StrCat(kApi, ", or of ", kModule);
  return std::nullopt;
}

// The fields are Protobuf strings, which must be UTF-8.
std::vector<std::string> ReadNames(const Setting& setting, ConfigFindings& findings) {
  std::vector<std::string> names = ReadPatterns(setting, findings);
  if (std::ranges::all_of(names,
                          [](const std::string& name) { return EscapeControls(name) == name; })) {
    return names;
  }
  findings.Refuse(setting, "which holds a control character or a stray byte. Remove it.");
  return {};
}

void ReadScope(const Setting& setting, Config& config, ConfigFindings& findings) {
  const std::vector<std::string> ends = ReadNames(setting, findings);
  if (ends.empty() || config.level() == Config::LEVEL_DEBUG) return;
  if (ends.size() != 2) {
    findings.Refuse(setting,
                    "but must be two names: the first call to record and the last. For one call, "
                    "give its name twice; to select by name, use \"list\".");
    return;
  }
  for (std::size_t i = 0; i < ends.size(); ++i) {
    if (const std::optional<std::string> expected = ExpectedName(ends[i], config.level())) {
      findings.Refuse(
          setting, ItemsOf(setting)[i],
          absl::StrCat("but at level ", kLevelNames[config.level()], " needs the full name of ",
                       *expected, ". Copy one from a dump.json, or use \"list\"."));
    }
    config.add_scope(ends[i]);
  }
}

Config::DataMode ReadDataMode(const Setting& setting, ConfigFindings& findings) {
  std::array<bool, kDataModes.size()> named{};
  for (const std::size_t index : ReadChoices(setting, kDataModes, findings)) named[index] = true;
  const auto [all, forward, backward, input, output] = named;
  if (all && (forward || backward || input || output)) {
    findings.Refuse(setting, "but \"all\" stands alone. Remove either it or the others.");
  }
  Config::DataMode mode;
  mode.set_forward(forward || !backward);
  mode.set_backward(backward || !forward);
  mode.set_input(input || !output);
  mode.set_output(output || !input);
  return mode;
}

std::int64_t ReadOverflowLimit(const Setting& setting, ConfigFindings& findings) {
  if (!setting.given()) return 1;
  const std::int64_t limit = ToInteger(*setting.value).value_or(0);
  if (limit > 0 || limit == -1) return limit;
  findings.Refuse(setting, "but must be a positive whole number, or -1 for no limit.");
  return 1;
}

void ReadTensorList(const Setting& setting, Config& config, ConfigFindings& findings) {
  const std::vector<std::string> names = ReadNames(setting, findings);
  if (!names.empty() && config.level() == Config::LEVEL_DEBUG) {
    findings.Warn(setting,
                  "which is ignored at level debug. To save tensors, use the task tensor.");
    return;
  }
  for (const std::string& name : names) config.add_tensor_list(name);
}

}  // namespace

void ReadTaskSettings(const Settings& settings, Config& config, ConfigFindings& findings) {
  ReadScope(settings["scope"], config, findings);
  for (const std::string& name : ReadNames(settings["list"], findings)) config.add_list(name);
  ReadTensorList(settings["tensor_list"], config, findings);
  *config.mutable_data_mode() = ReadDataMode(settings["data_mode"], findings);
  config.set_checksums(ReadChoice(settings["summary_mode"], kSummaryModes, findings) == 1);
  config.set_overflow_nums(ReadOverflowLimit(settings["overflow_nums"], findings));

  // Checked as msprobe checks them, though neither affects a PyTorch dump.
  ReadChoice(settings["file_format"], kFileFormats, findings);
  ReadChoice(settings["check_mode"], kCheckModes, findings);
  if (ReadBoolean(settings["online_run_ut"], findings)) {
    findings.Refuse(settings["online_run_ut"],
                    "but tensortap doesn't support sending tensors to a remote checker. Set it to "
                    "false to write files.");
  }
}

}  // namespace tensortap
