#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <memory>
#include <optional>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/spelling.h"
#include "common/base/user_path.h"
#include "common/config/format_config.h"
#include "common/config/read_config.h"
#include "common/formats/reports/run_report.h"
#include "common/formats/runs/file_system_check.h"
#include "common/libc/unique_fd.h"
#include "common/net/exit_codes.h"
#include "proto/abi/number_set.h"
#include "tools/cli/config/config_flags.h"
#include "tools/cli/package/installed_files.h"
#include "tools/cli/run/child_process.h"
#include "tools/cli/run/run_messages.h"
#include "tools/cli/ui/commands.h"

namespace tensortap {
namespace {

// hooks/tensortap/_control/preload_settings.py reads these.
constexpr char kConfigVariable[] = "TENSORTAP_CONFIG";
constexpr char kConfigFileVariable[] = "TENSORTAP_CONFIG_FILE";
constexpr char kOverridesVariable[] = "TENSORTAP_CONFIG_OVERRIDES";
constexpr char kMonitorVariable[] = "TENSORTAP_MONITOR";
// hooks/tensortap/_alias reads these.
constexpr char kDefaultsVariable[] = "TENSORTAP_CONFIG_IS_DEFAULT";
constexpr char kAliasVariable[] = "TENSORTAP_MSPROBE_ALIAS";
// This is Linux's limit on the size of one environment variable, minus a margin.
constexpr std::size_t kMaxConfigTextBytes = 100'000;
// If a trainer is killed, its link process lives on until the daemon has written the files. The
// summary waits this long for that.
constexpr std::chrono::seconds kLinkTimeout(10);

struct RunFlags {
  ConfigFlags config;
  bool idle = false;
  bool no_alias = false;
  std::optional<std::vector<std::string>> models;
  std::optional<std::string> monitor;
  std::string step_at;
  std::int64_t init_step = 0;
  std::string max_bytes;
  std::string keep_steps;
  std::string min_free;
  std::vector<std::string> command;
};

absl::StatusOr<v1::Config> ConfigFor(const RunFlags& flags) {
  absl::StatusOr<v1::ConfigChange> change = flags.config.ToChange();
  if (!change.ok()) return change.status();
  const char* const inherited = change->has_replacement() ? nullptr : std::getenv(kConfigVariable);
  absl::StatusOr<CheckedConfig> checked = ReadConfig(std::nullopt);
  if (inherited != nullptr && *inherited != '\0') {
    checked = *inherited == '{' ? ReadConfig(std::nullopt, inherited) : ReadConfig(inherited);
  } else if (!change->has_replacement() && !change->has_level() &&
             FoldWord(change->task()) != FoldWord(TaskName(v1::Config::TASK_FREE_BENCHMARK))) {
    // The level mix lets `compare` and `nan` name modules. The tokens' rows do that too, and
    // generation would repeat all the calls' records for each token.
    change->set_level(change->tokens() ? "state" : "mix");
  }
  if (!checked.ok()) return checked.status();
  for (const std::string& warning : checked->warnings) Warn(warning);
  checked = ChangeConfig(checked->config, *change);
  if (!checked.ok()) return checked.status();
  if (change->has_flight_steps() && checked->config.task() != v1::Config::TASK_FLIGHT) {
    return UsageError("--window is for the flight recorder. Add --task flight.");
  }
  for (const std::string& warning : checked->warnings) Warn(warning);
  if (checked->config.task() == v1::Config::TASK_GRAD_PROBE) {
    return UsageError(
        "The task grad_probe needs a change to the script: make a PrecisionDebugger with this "
        "config, call its monitor(model), and run the script without `tensortap run`.");
  }
  if (checked->config.level() == v1::Config::LEVEL_DEBUG) {
    return UsageError(
        "Level debug records only what the script passes to save(). Use state, L0, L1, mix or L2.");
  }
  return checked->config;
}

// Fails early if the dump path is unusable. The daemon would notice too, but only after the script
// had loaded its model.
absl::Status CheckDumpPath(const std::string& path) {
  std::error_code error;
  std::filesystem::path existing = path;
  while (!std::filesystem::exists(existing, error) && existing.has_relative_path()) {
    existing = existing.parent_path();
  }
  // This creates a folder, because permission bits mislead for /proc and for root on a network
  // disk.
  if (std::string probe = existing / ".tensortap-probe-XXXXXX"; mkdtemp(probe.data()) != nullptr) {
    const absl::StatusOr<Folder> folder = Folder::OpenExisting(probe);
    absl::Status fit = folder.ok() ? CheckFileSystem(*folder).status : folder.status();
    rmdir(probe.c_str());
    if (fit.ok()) return absl::OkStatus();
    return UsageError("Can't write the dump to ", path, ", because ", fit.message(), ". ",
                      kFileSystemRemedy);
  }
  return UsageError("Can't write the dump to ", path, ", because ", existing.string(),
                    " is not a folder that you can write to. Choose another --out.");
}

absl::Status CheckStepFlags(const RunFlags& flags) {
  const std::string step_at = absl::AsciiStrToLower(flags.step_at);
  if (!step_at.empty() && step_at != "auto" && step_at != "optimizer" && step_at != "forward" &&
      step_at != "batch") {
    return UsageError("--step-at is \"", flags.step_at,
                      "\". Give auto, optimizer, forward or batch.");
  }
  if (flags.init_step >= 0 && flags.init_step <= kLargestStep) return absl::OkStatus();
  return UsageError("--init-step is ", flags.init_step < 0 ? "negative" : "too large",
                    ". Give a step from 0 to ", kLargestStep, ".");
}

bool InheritsConfig() {
  const char* const inherited = std::getenv(kConfigVariable);
  return inherited != nullptr && *inherited != '\0';
}

absl::Status SetMonitorVariable(const std::string& file) {
  const absl::StatusOr<std::string> path = ResolveUserPath(file);
  if (!path.ok()) return UsageError("--monitor is \"", file, "\", but ", path.status().message());
  // The trainer prints the warnings.
  const absl::StatusOr<CheckedConfig> checked = ReadMonitorConfig(*path);
  if (!checked.ok()) return UsageError(checked.status().message());
  setenv(kMonitorVariable, path->c_str(), 1);
  return absl::OkStatus();
}

// Tells the child whether the user has chosen what to record. An outer `tensortap run` may have
// told it already.
void MarkDefaults(const RunFlags& flags) {
  if (flags.config.has_any() || flags.idle || flags.models || flags.monitor ||
      !flags.step_at.empty()) {
    unsetenv(kDefaultsVariable);
  } else if (!InheritsConfig()) {
    setenv(kDefaultsVariable, "1", 1);
  }
}

// Lets the trainers read a file that has `dump_enable` again, and keeps the flags in force then.
void SetWatchedFile(const ConfigFlags& flags, const v1::Config& config) {
  unsetenv(kConfigFileVariable);
  unsetenv(kOverridesVariable);
  if (!flags.file() || !config.host().watches_file()) return;
  std::error_code error;
  const std::filesystem::path file =
      std::filesystem::absolute(ResolveUserPath(*flags.file()).value_or(""), error);
  // A pipe can be read only once, and a descriptor means something else in another process.
  if (!std::filesystem::is_regular_file(file, error) || file.parent_path() == "/dev/fd" ||
      file == "/dev/stdin")
    return;
  std::vector<std::string_view> keys = flags.TopLevelKeys(TaskName(config.task()));
  // A relative path would otherwise follow the trainer's working directory.
  keys.emplace_back("dump_path");
  setenv(kConfigFileVariable, file.c_str(), 1);
  setenv(kOverridesVariable, absl::StrReplaceAll(FormatMembers(config, keys), {{"\n", ""}}).c_str(),
         1);
}

// Sets the environment variables that the child inherits, and returns the config that they hold.
absl::StatusOr<v1::Config> SetVariables(const RunFlags& flags) {
  absl::StatusOr<v1::Config> config = ConfigFor(flags);
  if (!config.ok()) return config.status();
  const std::string text = FormatConfig(*config);
  // The monitor is for long runs, in which nobody wants every call recorded without asking.
  const bool only_monitors = flags.monitor && !flags.config.has_any() && !InheritsConfig();
  const bool starts_idle = flags.idle || only_monitors;
  if (starts_idle) config->set_idle(true);
  if ((!config->idle() || flags.config.has_out()) && std::getenv("TENSORTAP_REMOTE") == nullptr) {
    if (absl::Status status = CheckDumpPath(config->dump_path()); !status.ok()) return status;
  }
  if (text.size() > kMaxConfigTextBytes) {
    return UsageError(
        "The config takes over ", kMaxConfigTextBytes,
        " bytes, which is too large for an environment variable. Instead of `tensortap run`, set "
        "LD_PRELOAD to the output of `tensortap preload-path`, and put the config file's path in ",
        kConfigVariable, ".");
  }
  const absl::StatusOr<std::string> library = FindPreloadLibrary();
  if (!library.ok()) return library.status();

  // tensortap's library goes last, because some libraries, such as sanitizers, must be first.
  const char* const others = std::getenv("LD_PRELOAD");
  std::string preload = others == nullptr ? "" : others;
  if (!absl::StrContains(preload, *library))
    absl::StrAppend(&preload, preload.empty() ? "" : ":", *library);
  const auto set = [](const char* name, const std::string& value) {
    setenv(name, value.c_str(), 1);
  };
  set("LD_PRELOAD", preload);
  if (flags.no_alias) set(kAliasVariable, "0");
  MarkDefaults(flags);
  // The config is put on one line, because launchers pass variables through shells and files.
  set(kConfigVariable, absl::StrReplaceAll(text, {{"\n", ""}}));
  SetWatchedFile(flags.config, *config);
  // A config's own `dump_enable` is left to the trainers, as it may change before they start.
  set("TENSORTAP_IDLE", starts_idle ? "1" : "0");
  if (flags.models) set("TENSORTAP_MODEL", absl::StrJoin(*flags.models, ","));
  if (!flags.step_at.empty()) set("TENSORTAP_STEP_AT", absl::AsciiStrToLower(flags.step_at));
  if (!flags.max_bytes.empty()) set(kMaxBytesVariable, flags.max_bytes);
  if (!flags.keep_steps.empty()) set(kKeepStepsVariable, flags.keep_steps);
  if (!flags.min_free.empty()) set(kMinFreeVariable, flags.min_free);
  if (flags.init_step != 0) set("TENSORTAP_INIT_STEP", absl::StrCat(flags.init_step));
  if (config->level() != v1::Config::LEVEL_L2) return config;
  // MindSpore calls ACL in a way that no preloaded library sees, but loads hooks from this path.
  const absl::StatusOr<std::string> hooks = FindLibrary("libtensortap_ascend.so");
  if (!hooks.ok()) return hooks.status();
  set("HOOK_TOOL_PATH", *hooks);
  set("MS_HOOK_ENABLE", "on");
  return config;
}

int Run(const RunFlags& flags) {
  if (flags.command.empty()) {
    return FailUsage(
        "There is no command to run. Write, for example: tensortap run -- python train.py");
  }
  if (const absl::Status status = CheckStepFlags(flags); !status.ok()) return Fail(status);
  const absl::StatusOr<OutputLimits> limits =
      OutputLimits::Parse(flags.max_bytes, flags.keep_steps, flags.min_free);
  if (!limits.ok()) return Fail(limits.status());
  if (flags.monitor) {
    if (const absl::Status status = SetMonitorVariable(*flags.monitor); !status.ok())
      return Fail(status);
  }
  const absl::StatusOr<v1::Config> config = SetVariables(flags);
  if (!config.ok()) return Fail(config.status());
  // A closed standard error must not end this process, and the command must still inherit SIGPIPE.
  const auto handler = std::signal(SIGPIPE, SIG_IGN);
  if (flags.monitor)
    Warn("The monitor starts at the first forward pass of a model that is trained.");
  Warn(AnnounceRun(*config, *limits));
  std::signal(SIGPIPE, handler);
  std::error_code error;
  std::string report_path = std::filesystem::absolute(
      std::filesystem::temp_directory_path(error) / "tensortap-run-XXXXXX", error);
  const UniqueFd report(mkostemp(report_path.data(), O_CLOEXEC));
  if (report.valid()) setenv(kReportVariable, report_path.c_str(), 1);

  const absl::StatusOr<int> ended = RunChild(flags.command);
  if (report.valid()) unlink(report_path.c_str());
  if (!ended.ok()) {
    Warn(ended.status().message());
    return absl::IsNotFound(ended.status()) ? kExitNotFound : kExitCannotRun;
  }
  // Failing to print the summary must not replace the command's exit status.
  std::signal(SIGPIPE, SIG_IGN);
  if (report.valid()) Warn(SummariseRun(ReadRunReport(report.get(), kLinkTimeout)));
  if (!config->checker_address().empty()) {
    Warn(absl::StrCat("The calls were sent for checking. See the results of the checker at ",
                      config->checker_address(), "."));
  }
  return ExitLikeChild(*ended);
}

}  // namespace

Command RunCommand() {
  const auto flags = std::make_shared<RunFlags>();
  std::vector<Argument> arguments = flags->config.AppendTo({}, /*with_step=*/true);
  arguments.insert(
      arguments.end(),
      {{.name = "--idle",
        .help =
            "Start with recording off. Switch it on later with `tensortap dump` or `tensortap set`",
        .value = &flags->idle},
       {.name = "--monitor",
        .help = "Also run the training monitor with this config. Nothing else is recorded unless "
                "another flag asks for it",
        .value = &flags->monitor,
        .value_name = "FILE"},
       {.name = "--no-msprobe-alias",
        .help = "Let `import msprobe` give msprobe itself. By default it gives tensortap",
        .value = &flags->no_alias},
       {.name = "--model",
        .help = "The top-level modules to record, by variable name or class name. Default: the "
                "modules that the script calls",
        .value = &flags->models,
        .value_name = "NAMES"},
       {.name = "--step-at",
        .help = "The event that separates steps: optimizer (its step), forward (a call of the "
                "model), batch (from a DataLoader), or auto. Default: auto",
        .value = &flags->step_at,
        .value_name = "EVENT",
        .choices = {"auto", "optimizer", "forward", "batch"}},
       {.name = "--init-step",
        .help =
            "The number of the first step, for a job that resumes from a checkpoint. Default: 0",
        .value = &flags->init_step,
        .value_name = "N"},
       {.name = "--max-bytes",
        .help = "Stop recording a process once its dump reaches this size, such as 20G",
        .value = &flags->max_bytes,
        .value_name = "SIZE",
        .variable = kMaxBytesVariable},
       {.name = "--keep-steps",
        .help = "Keep only each process's last N steps, and delete older ones",
        .value = &flags->keep_steps,
        .value_name = "N",
        .variable = kKeepStepsVariable},
       {.name = "--min-free",
        .help = "Pause recording when it would leave less than this much disk space free. Default: "
                "5% of the disk, up to 100G",
        .value = &flags->min_free,
        .value_name = "SIZE",
        .variable = kMinFreeVariable}});
  return {.name = "run",
          .help =
              "Run a command and record the training scripts that it starts, with no change to "
              "their code",
          .arguments = arguments,
          .run = [flags] { return Run(*flags); },
          .rest = &flags->command};
}

Command PreloadPathCommand() {
  return {.name = "preload-path",
          .help = "Print the library to put in LD_PRELOAD, to record a job without `tensortap run`",
          .run = [] {
            const absl::StatusOr<std::string> library = FindPreloadLibrary();
            if (!library.ok()) return Fail(library.status());
            std::cout << *library << '\n';
            return EXIT_SUCCESS;
          }};
}

}  // namespace tensortap
