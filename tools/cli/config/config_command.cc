#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/config/format_config.h"
#include "common/config/read_config.h"
#include "tools/cli/ui/commands.h"

namespace tensortap {
namespace {

struct Flags {
  std::string path;
  bool is_monitors = false;
  bool is_checkers = false;
};

int Check(const Flags& flags) {
  const absl::StatusOr<CheckedConfig> checked = flags.is_monitors   ? ReadMonitorConfig(flags.path)
                                                : flags.is_checkers ? ReadAccuracyConfig(flags.path)
                                                                    : ReadConfig(flags.path);
  if (!checked.ok()) {
    std::cerr << checked.status().message() << '\n';
    return EXIT_FAILURE;
  }
  std::cout << (flags.is_monitors || flags.is_checkers ? FormatCheckSettings(checked->config) + "\n"
                                                       : FormatConfig(checked->config));
  for (const std::string& warning : checked->warnings) std::cerr << "warning: " << warning << '\n';
  return EXIT_SUCCESS;
}

}  // namespace

Command ConfigCommand() {
  const auto flags = std::make_shared<Flags>();
  const Command check{
      .name = "check",
      .help =
          "Check a config file. Prints its settings as tensortap reads them, and any errors or "
          "warnings",
      .arguments = {{.name = "FILE", .help = "The config.json to check", .value = &flags->path},
                    {.name = "--monitor",
                     .help = "Read the file as a config for the training monitor, TrainerMon",
                     .value = &flags->is_monitors},
                    {.name = "--run-ut",
                     .help =
                         "Check the file's \"run_ut\" section, which configures `tensortap run_ut`",
                     .value = &flags->is_checkers}},
      .run = [flags] { return Check(*flags); }};
  return {
      .name = "config", .help = "Check a config.json before you use it", .subcommands = {check}};
}

}  // namespace tensortap
