#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iostream>
#include <string>
#include <variant>
#include <vector>

#include "proto/version.h"
#include "tools/cli/command.h"

namespace tensortap {
namespace {

constexpr int kExitUsage = 2;

void AddArgument(const Argument& argument, CLI::App& app) {
  if (bool* const* flag = std::get_if<bool*>(&argument.value)) {
    app.add_flag(argument.name, **flag, argument.help);
    return;
  }
  app.add_option(argument.name, *std::get<std::string*>(argument.value), argument.help)
      ->type_name(argument.value_name)
      ->required(!argument.name.starts_with('-'));
}

void Define(const Command& command, CLI::App& app, int& exit_status) {
  for (const Argument& argument : command.arguments) AddArgument(argument, app);
  for (const Command& subcommand : command.subcommands) {
    Define(subcommand, *app.add_subcommand(subcommand.name, subcommand.help), exit_status);
  }
  app.require_subcommand(0, 1);
  app.callback([&] {
    if (command.run) {
      exit_status = command.run();
    } else if (app.get_subcommands().empty()) {
      throw CLI::RequiredError::Subcommand(1);
    }
  });
}

}  // namespace
}  // namespace tensortap

int main(int argc, char** argv) {
  const tensortap::Command root{
      .name = "tensortap",
      .help = "Shows where a training run's numbers go wrong.",
      .subcommands = {tensortap::StatusCommand(), tensortap::ConfigCommand()}};
  CLI::App app(root.help, root.name);
  app.set_version_flag("--version", root.name + " " + tensortap::kVersion);
  app.failure_message([](const CLI::App* failed, const CLI::Error& error) {
    const std::string what = error.what();
    return (what.starts_with("tensortap: ") ? "" : "tensortap: ") + what + "\n\n" + failed->help();
  });
  int exit_status = EXIT_SUCCESS;
  tensortap::Define(root, app, exit_status);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : tensortap::kExitUsage;
  }
  if (std::cout.flush()) return exit_status;
  std::cerr << "tensortap: Can't write to standard output.\n";
  return EXIT_FAILURE;
}
