#include "common/config/task_settings.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "common/config/check_settings.h"
#include "common/config/flight_settings.h"
#include "common/config/kernel_list.h"
#include "common/config/tasks.h"
#include "common/config/values.h"
#include "re2/re2.h"

namespace tensortap {
namespace {

using v1::Config;

constexpr std::array<std::string_view, 3> kSummaryModes = {"statistics", "md5", "xor"};
constexpr std::array<std::string_view, 2> kFileFormats = {"npy", "bin"};
constexpr std::array<std::string_view, 2> kDevices = {"host", "device"};
constexpr std::array<std::string_view, 2> kPrecisions = {"high", "low"};
constexpr std::array<std::string_view, 3> kCheckModes = {"all", "aicore", "atomic"};
constexpr std::array<std::string_view, 5> kDataModes = {"all", "forward", "backward", "input",
                                                        "output"};

bool IsModuleName(std::string_view name) {
  static constexpr LazyRE2 kForm = {R"((?s)(?:Module|Cell)\..*\.(?:forward|backward)\.\d+)",
                                    RE2::Latin1};
  return RE2::FullMatch(name, *kForm);
}

// Describes what an entry of `scope` must be at this level, or returns nothing if `name` is valid.
std::optional<std::string> ExpectedName(std::string_view name, Config::Level level) {
  constexpr std::string_view kApi = "an API call, such as \"Functional.linear.0.forward\"";
  constexpr std::string_view kModule = "a module call, such as \"Module.head.Linear.forward.0\"";
  if (level == Config::LEVEL_L1 && !IsApiName(name)) return std::string(kApi);
  if (level == Config::LEVEL_L0 && !IsModuleName(name)) return std::string(kModule);
  if (!IsApiName(name) && !IsModuleName(name)) return absl::StrCat(kApi, ", or of ", kModule);
  return std::nullopt;
}

void ReadScope(const Setting& setting, Config& config, ConfigFindings& findings) {
  const NameList ends = ReadNames(setting, findings);
  if (ends.empty() || config.level() == Config::LEVEL_DEBUG ||
      config.level() == Config::LEVEL_STATE) {
    return;
  }
  if (config.level() == Config::LEVEL_L2) {
    findings.Refuse(setting,
                    "but level L2 has no scope. Name one API call, or kernels, in \"list\".");
    return;
  }
  if (ends.size() != 2) {
    findings.Refuse(setting,
                    "but must be two names: the first call to record and the last. For one call, "
                    "give its name twice; to select by name, use \"list\".");
    return;
  }
  for (int i = 0; i < ends.size(); ++i) {
    if (const std::optional<std::string> expected = ExpectedName(ends[i], config.level())) {
      findings.Refuse(
          setting, ItemsOf(setting)[i],
          absl::StrCat("but at level ", LevelName(config.level()), " needs the full name of ",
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
    findings.Refuse(setting,
                    "but \"all\" can't be combined with other modes. Remove it or the others.");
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
  const NameList names = ReadNames(setting, findings);
  if (!names.empty() && config.level() == Config::LEVEL_DEBUG) {
    findings.Warn(setting,
                  "which is ignored at level debug. To save tensors, use the task tensor.");
    return;
  }
  *config.mutable_tensor_list() = names;
}

// Refuses entries that are not valid kernel patterns. Returns how many entries name an API call.
int CheckKernelEntries(const Setting& setting, const NameList& entries, ConfigFindings& findings) {
  int apis = 0;
  for (int i = 0; i < entries.size(); ++i) {
    apis += ClassifyKernelEntry(entries[i]) == KernelEntryKind::kApi ? 1 : 0;
    if (const absl::Status status = KernelPattern::Compile(entries[i]).status(); !status.ok()) {
      findings.Refuse(setting, ItemsOf(setting)[i], status.message());
    }
  }
  return apis;
}

void ReadKernelSettings(const Settings& settings, Config& config, ConfigFindings& findings) {
  const int apis = CheckKernelEntries(settings["list"], config.list(), findings);
  if (apis > 1) {
    findings.Refuse(settings["list"],
                    "but level L2 dumps the kernels of one API call. Keep one, or name no API to "
                    "dump whole steps.");
  } else if (apis == 1 && config.task() == Config::TASK_OVERFLOW_CHECK) {
    findings.Refuse(settings["list"],
                    "but Ascend's overflow check can't be turned on for one API call. Name kernels "
                    "instead, or use the task tensor.");
  }
  if (CheckKernelEntries(settings["tensor_list"], config.tensor_list(), findings) != 0) {
    findings.Refuse(settings["tensor_list"],
                    "but at level L2 its entries must name kernels. Put the API call in \"list\".");
  }
  if (Config::DataMode& mode = *config.mutable_data_mode(); mode.forward() != mode.backward()) {
    findings.Warn(settings["data_mode"],
                  "but kernels have no direction, so only input and output count at level L2.");
    mode.set_forward(true);
    mode.set_backward(true);
  }
}

// At level L2, summary_mode may also list the columns that statistic.csv should have.
void ReadSummaryMode(const Setting& setting, Config& config, ConfigFindings& findings) {
  if (config.level() != Config::LEVEL_L2) {
    const std::string_view mode = kSummaryModes[ReadChoice(setting, kSummaryModes, findings)];
    config.set_checksums(mode != "statistics");
    config.set_checksums_are_xor(mode == "xor");
    return;
  }
  std::array<bool, kSummaryNames.size()> named{};
  for (const std::size_t index : ReadChoices(setting, kSummaryNames, findings)) named[index] = true;
  config.set_checksums(named.back());
  const bool names_the_default = named[Config::Statistic_ARRAYSIZE];
  if (names_the_default && std::ranges::count(named, true) == 1) return;
  for (int statistic = 0; statistic < Config::Statistic_ARRAYSIZE; ++statistic) {
    if (named[statistic] || (names_the_default && !IsCount(statistic))) {
      config.add_statistics(static_cast<Config::Statistic>(statistic));
    }
  }
}

void ReadBench(const Settings& settings, Config& config, ConfigFindings& findings) {
  const Setting setting = settings["bench_path"];
  const std::int64_t limit = ReadOverflowLimit(settings["diff_nums"], findings);
  config.set_bench_path(ReadFolder(setting, "", findings));
  if (config.bench_path().empty()) return;
  config.set_overflow_nums(limit);
  config.set_checksums(true);
  if (!RecordsCalls(config.level())) {
    findings.Refuse(setting, "but calls are compared only at L0, L1 and mix. Use one of those.");
  } else if (config.bench_path() == config.dump_path()) {
    findings.Refuse(setting, "which is also the dump_path. Write the new dump to another folder.");
  }
}

void WarnOfFiltersAtLevelState(const Settings& settings, ConfigFindings& findings) {
  for (const std::string_view key : {"scope", "list", "tensor_list"}) {
    if (ItemsOf(settings[key]).empty()) continue;
    findings.Warn(settings[key],
                  "which is ignored at level state, since that level records no calls.");
  }
}

}  // namespace

void ReadTaskSettings(const Settings& settings, Config& config, ConfigFindings& findings) {
  if (config.level() == Config::LEVEL_STATE) WarnOfFiltersAtLevelState(settings, findings);
  ReadScope(settings["scope"], config, findings);
  *config.mutable_list() = ReadNames(settings["list"], findings);
  ReadTensorList(settings["tensor_list"], config, findings);
  *config.mutable_data_mode() = ReadDataMode(settings["data_mode"], findings);
  ReadSummaryMode(settings["summary_mode"], config, findings);
  config.set_overflow_nums(ReadOverflowLimit(settings["overflow_nums"], findings));
  ReadBench(settings, config, findings);
  const bool is_bin = ReadChoice(settings["file_format"], kFileFormats, findings) == 1;
  if (config.level() == Config::LEVEL_L2) {
    config.set_raw_files(is_bin);
    config.set_statistics_on_device(ReadChoice(settings["device"], kDevices, findings) == 1);
    config.set_low_precision(ReadChoice(settings["precision"], kPrecisions, findings) == 1);
    ReadKernelSettings(settings, config, findings);
  }
  if (config.task() == Config::TASK_FLIGHT) {
    *config.mutable_flight() = ReadFlightSettings(settings, findings);
  }

  // msprobe refuses a bad check_mode, so we do too, although the key affects no dump.
  ReadChoice(settings["check_mode"], kCheckModes, findings);
  ReadOnlineSettings(settings, config, findings);
  if (config.task() == Config::TASK_GRAD_PROBE) {
    *config.mutable_probe() = ReadProbeSettings(settings, findings);
    config.set_checksums(config.probe().grad_level() == v1::ProbeSettings::L0);
  } else if (config.task() == Config::TASK_FREE_BENCHMARK) {
    *config.mutable_perturbation() = ReadPerturbationSettings(settings, findings);
  }
}

}  // namespace tensortap
