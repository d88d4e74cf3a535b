#include "common/config/gate_compiler.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/config/kernel_list.h"

namespace tensortap {
namespace {

using Config = v1::Config;

Task CompileTask(Config::Task task) {
  switch (task) {
    case Config::TASK_TENSOR:
      return Task::kTensor;
    case Config::TASK_STRUCTURE:
      return Task::kStructure;
    case Config::TASK_OVERFLOW_CHECK:
      return Task::kOverflowCheck;
    case Config::TASK_FREE_BENCHMARK:
      return Task::kPerturbation;
    case Config::TASK_GRAD_PROBE:
      return Task::kGradientProbe;
    case Config::TASK_MONITOR:
      return Task::kMonitor;
    default:
      return Task::kStatistics;
  }
}

Level CompileLevel(Config::Level level) {
  switch (level) {
    case Config::LEVEL_L0:
      return Level::kModules;
    case Config::LEVEL_MIX:
      return Level::kMix;
    case Config::LEVEL_DEBUG:
      return Level::kDebug;
    case Config::LEVEL_L2:
      return Level::kKernels;
    default:
      return Level::kApis;
  }
}

std::uint8_t CompileDataMode(const Config::DataMode& mode) {
  std::uint8_t bits = 0;
  if (mode.forward() || !mode.backward()) bits |= kModeForward;
  if (mode.backward() || !mode.forward()) bits |= kModeBackward;
  if (mode.input() || !mode.output()) bits |= kModeInput;
  if (mode.output() || !mode.input()) bits |= kModeOutput;
  return bits;
}

absl::Status CompileRanges(std::string_view key,
                           const google::protobuf::RepeatedPtrField<Config::Range>& ranges,
                           std::int64_t largest, NumberSet& set) {
  std::int64_t previous = -1;
  for (const Config::Range& range : ranges) {
    if (range.first() <= previous || range.last() < range.first() || range.last() > largest) {
      return absl::InvalidArgumentError(
          absl::StrCat("`", key, "` has the range ", range.first(), "-", range.last(),
                       ". Use rising ranges that don't overlap, within 0-", largest, "."));
    }
    if (!set.Append(range.first(), range.last())) {
      return absl::InvalidArgumentError(
          absl::StrCat("`", key, "` has more than ", NumberSet::kMaxRuns,
                       " separate ranges. Use fewer and wider ones."));
    }
    previous = range.last();
  }
  return absl::OkStatus();
}

template <typename Strings>
absl::Status CompilePatterns(std::string_view key, const Strings& entries, PatternList& list) {
  for (const std::string& entry : entries) {
    if (absl::StrContains(entry, '\0')) {
      return absl::InvalidArgumentError(
          absl::StrCat("An entry of `", key, "` has a NUL character. Remove it."));
    }
    if (entry.size() >= kMaxPatternBytes - list.used_bytes) {
      return absl::InvalidArgumentError(absl::StrCat("`", key, "` is longer than ",
                                                     kMaxPatternBytes,
                                                     " bytes. Use fewer or shorter entries."));
    }
    list.used_bytes += entry.copy(list.text + list.used_bytes, entry.size()) + 1;
  }
  return absl::OkStatus();
}

// The counts are asked for in any case, since status and the first NaN need them.
std::uint8_t CompileKernelStatistics(const Config& config) {
  if (config.task() != Config::TASK_STATISTICS || !config.statistics_on_device() ||
      config.checksums() || !config.tensor_list().empty()) {
    return 0;
  }
  if (config.statistics().empty()) return kKernelStatistics;
  std::uint8_t bits = 0;
  for (int statistic = 0; statistic < Config::Statistic_ARRAYSIZE; ++statistic) {
    if (statistic >= Config::STATISTIC_NAN_COUNT ||
        std::ranges::count(config.statistics(), statistic) != 0) {
      bits |= 1U << statistic;
    }
  }
  return bits;
}

absl::Status CompileKernels(const Config& config, Gate& gate) {
  for (const auto* entries : {&config.list(), &config.tensor_list()}) {
    for (const std::string& entry : *entries) {
      if (const absl::Status status = KernelPattern::Compile(entry).status(); !status.ok()) {
        return absl::InvalidArgumentError(absl::StrCat("A list has an entry ", status.message()));
      }
    }
  }
  gate.kernels = CompileKernelStatistics(config);
  std::vector<std::string> list;
  const auto has_kind = [](KernelEntryKind kind) {
    return [kind](const std::string& entry) { return ClassifyKernelEntry(entry) == kind; };
  };
  if (const auto api = std::ranges::find_if(config.list(), has_kind(KernelEntryKind::kApi));
      api != config.list().end()) {
    gate.kernels |= kKernelsOfOneApi;
    list = {*api};
  } else if (std::ranges::all_of(config.list(), has_kind(KernelEntryKind::kFullName))) {
    list.assign(config.list().begin(), config.list().end());
  }
  absl::Status status = CompilePatterns("list", list, gate.list);
  std::vector<std::string> texts = {config.dump_path()};
  if (config.low_precision()) texts.emplace_back("low");
  status.Update(CompilePatterns("dump_path", texts, gate.scope));
  // A producer saves no tensors itself, so that list is free to pass on the entries as written. An
  // empty one matches every kernel, and would end the list early.
  if (!gate.dumps_one_api() && std::ranges::count(config.list(), "") == 0) {
    status.Update(CompilePatterns("list", config.list(), gate.tensor_list));
  }
  return status;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Gate>> CompileGate(const Config& config) {
  if (!Config::Task_IsValid(config.task()) || !Config::Level_IsValid(config.level())) {
    return absl::InvalidArgumentError(
        "This daemon doesn't know the config's `task` or `level`. Upgrade tensortapd.");
  }
  if (config.scope_size() != 0 && config.scope_size() != 2) {
    return absl::InvalidArgumentError(absl::StrCat("`scope` has ", config.scope_size(),
                                                   " entries. Give the first and the last call."));
  }
  if (config.task() == Config::TASK_FLIGHT && config.level() == Config::LEVEL_L2) {
    return absl::InvalidArgumentError("The task flight works at L0, L1 and mix. Use one of those.");
  }
  auto gate = std::make_unique<Gate>();
  gate->task = CompileTask(config.task());
  gate->level = CompileLevel(config.level());
  if (gate->is_check()) {
    gate->level = gate->task == Task::kPerturbation ? Level::kApis : Level::kDebug;
  }
  gate->data_mode = CompileDataMode(config.data_mode());
  gate->checksums = config.checksums();
  gate->async_dump = config.async_dump();
  gate->enable_dataloader = config.enable_dataloader();
  gate->idle = config.idle();

  absl::Status status = CompileRanges("step", config.steps(), kLargestStep, gate->steps);
  status.Update(CompileRanges("rank", config.ranks(), kLargestRank, gate->ranks));
  if (gate->level == Level::kKernels) {
    status.Update(CompileKernels(config, *gate));
  } else {
    status.Update(CompilePatterns("scope", config.scope(), gate->scope));
    status.Update(CompilePatterns("list", config.list(), gate->list));
    if (gate->is_check()) {
      status.Update(CompilePatterns("the task's settings", std::vector{config.check_settings()},
                                    gate->tensor_list));
    } else if (config.task() == Config::TASK_STATISTICS && gate->level != Level::kDebug) {
      status.Update(CompilePatterns("tensor_list", config.tensor_list(), gate->tensor_list));
    }
  }
  if (!status.ok()) return status;
  return gate;
}

}  // namespace tensortap
