#include "common/config/gate_compiler.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/config/format_config.h"
#include "common/config/kernel_list.h"
#include "common/config/keys.h"
#include "common/config/tasks.h"

namespace tensortap {
namespace {

using Config = v1::Config;

static_assert(static_cast<int>(RiskLevel::kFocus) == Config::RISK_LEVEL_FOCUS &&
              static_cast<int>(RiskLevel::kCore) == Config::RISK_LEVEL_CORE);

// A training check records the calls that it needs, whatever level its config has.
Level CompileLevel(Config::Level level, Task task) {
  if (!IsTrainingCheck(task)) return FindRow(kLevels, &LevelRow::level, level).in_gate;
  return WritesDump(task) ? Level::kApis : Level::kDebug;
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

template <std::size_t kCapacity>
absl::Status CompileText(std::string_view what, std::string_view text, FixedText<kCapacity>& out) {
  if (text.size() >= kCapacity || absl::StrContains(text, '\0')) {
    return absl::InvalidArgumentError(absl::StrCat(what, " must be shorter than ", kCapacity,
                                                   " bytes, and must not hold a NUL character."));
  }
  out.used_bytes = text.copy(out.text, text.size());
  return absl::OkStatus();
}

// The counts of NaN and Inf are always asked for, because `tensortap status` reports them.
std::uint8_t CompileKernelStatistics(const Config& config) {
  if (config.task() != Config::TASK_STATISTICS || !config.statistics_on_device() ||
      config.checksums() || !config.tensor_list().empty()) {
    return 0;
  }
  if (config.statistics().empty()) return kAllKernelStatistics;
  std::uint8_t bits = 0;
  for (int statistic = 0; statistic < Config::Statistic_ARRAYSIZE; ++statistic) {
    if (IsCount(statistic) || std::ranges::count(config.statistics(), statistic) != 0) {
      bits |= 1U << statistic;
    }
  }
  return bits;
}

absl::Status CompileKernels(const Config& config, Gate& gate) {
  for (const auto* entries : {&config.list(), &config.tensor_list()}) {
    for (const std::string& entry : *entries) {
      if (const absl::Status status = KernelPattern::Compile(entry).status(); !status.ok()) {
        return absl::InvalidArgumentError(
            absl::StrCat("`list` or `tensor_list` has an entry ", status.message()));
      }
    }
  }
  KernelDumpOptions& dump = gate.kernel_dump;
  dump.statistics = CompileKernelStatistics(config);
  dump.low_precision = config.low_precision();
  absl::Status status;
  const auto has_kind = [](KernelEntryKind kind) {
    return [kind](const std::string& entry) { return ClassifyKernelEntry(entry) == kind; };
  };
  if (const auto api = std::ranges::find_if(config.list(), has_kind(KernelEntryKind::kApi));
      api != config.list().end()) {
    status.Update(CompilePatterns("list", std::vector{*api}, gate.list));
  } else if (std::ranges::count(config.list(), "") == 0) {  // An empty entry matches every kernel.
    status.Update(CompilePatterns("list", config.list(), dump.patterns));
    dump.patterns_are_names =
        std::ranges::all_of(config.list(), has_kind(KernelEntryKind::kFullName));
  }
  return status;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Gate>> CompileGate(const Config& config) {
  if (!Config::Task_IsValid(config.task()) || !Config::Level_IsValid(config.level()) ||
      !Config::RiskLevel_IsValid(config.risk_level())) {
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
  gate->task = GateTask(config.task());
  gate->level = CompileLevel(config.level(), gate->task);
  gate->data_mode = CompileDataMode(config.data_mode());
  if (config.checksums()) {
    gate->checksums = config.checksums_are_xor() ? Checksums::kXor : Checksums::kCrc32;
  }
  gate->risk_level = static_cast<RiskLevel>(config.risk_level());
  // An XOR needs a copy of every device tensor, and those must not pile up.
  gate->async_dump = config.async_dump() && !config.checksums_are_xor();
  gate->enable_dataloader = config.enable_dataloader();
  gate->idle = config.idle();

  absl::Status status = CompileRanges("step", config.steps(), kLargestStep, gate->steps);
  status.Update(CompileRanges("rank", config.ranks(), kLargestRank, gate->ranks));
  status.Update(CompileText("`dump_path`", config.dump_path(), gate->dump_path));
  status.Update(
      CompileText("The trainer's settings", FormatHostSettings(config), gate->host_settings));
  if (gate->level == Level::kKernels) {
    status.Update(CompileKernels(config, *gate));
  } else if (gate->level != Level::kState) {
    status.Update(CompilePatterns("scope", config.scope(), gate->scope));
    status.Update(CompilePatterns("list", config.list(), gate->list));
    const bool lists_tensors =
        config.task() == Config::TASK_STATISTICS || config.task() == Config::TASK_NAN_CHECK;
    if (lists_tensors && gate->level != Level::kDebug) {
      status.Update(CompilePatterns("tensor_list", config.tensor_list(), gate->tensor_list));
    }
  }
  if (IsTrainingCheck(gate->task)) {
    status.Update(
        CompileText("The check's settings", FormatCheckSettings(config), gate->check_settings));
  }
  if (!status.ok()) return status;
  return gate;
}

}  // namespace tensortap
