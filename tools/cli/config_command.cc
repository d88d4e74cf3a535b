#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/config/format_config.h"
#include "proto/config/read_config.h"
#include "tools/cli/command.h"

namespace tensortap {
namespace {

int Check(const std::string& path) {
  const absl::StatusOr<CheckedConfig> checked = ReadConfig(path);
  if (!checked.ok()) {
    std::cerr << checked.status().message() << '\n';
    return EXIT_FAILURE;
  }
  std::cout << FormatConfig(checked->config);
  for (const std::string& warning : checked->warnings) std::cerr << "warning: " << warning << '\n';
  return EXIT_SUCCESS;
}

}  // namespace

Command ConfigCommand() {
  const auto path = std::make_shared<std::string>();
  const Command check{
      .name = "check",
      .help = "Print a config as tensortap understands it, and what is wrong with it",
      .arguments = {{.name = "FILE", .help = "A config.json", .value = path.get()}},
      .run = [path] { return Check(*path); }};
  return {.name = "config", .help = "Work with a config.json", .subcommands = {check}};
}

}  // namespace tensortap
