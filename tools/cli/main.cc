#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/log/globals.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/spelling.h"
#include "common/net/exit_codes.h"
#include "proto/version.h"
#include "tools/cli/completion/commands.h"
#include "tools/cli/msprobe/commands.h"
#include "tools/cli/python/commands.h"
#include "tools/cli/ui/commands.h"

namespace tensortap {
namespace {

using Values = std::vector<std::string>;

// Rewrites `word` in plain decimal, because CLI11 would read 010 as 8. Returns an error message, or
// an empty string.
std::string MakeDecimal(std::string& word) {
  std::int64_t number = 0;
  if (!absl::SimpleAtoi(word, &number))
    return "\"" + word + "\" is not a whole number, or is too large.";
  word = std::to_string(number);
  return "";
}

template <typename Value>
CLI::Option* AddValue(const Argument& argument, Value& value, CLI::App& app) {
  if constexpr (std::is_same_v<Value, bool>) {
    return app.add_flag(argument.name, value, argument.help);
  } else if constexpr (std::is_same_v<Value, std::optional<Values>> ||
                       std::is_same_v<Value, std::optional<std::string>>) {
    const auto take = [&value](const Value::value_type& given) { value = given; };
    return app.add_option_function<typename Value::value_type>(argument.name, take, argument.help);
  } else if constexpr (std::is_same_v<Value, std::int64_t> ||
                       std::is_same_v<Value, std::optional<std::int64_t>>) {
    return app.add_option(argument.name, value, argument.help)
        ->transform(CLI::Validator(MakeDecimal, ""));
  } else {
    return app.add_option(argument.name, value, argument.help);
  }
}

void Define(const Command& command, CLI::App& app, int& exit_status) {
  for (const Argument& argument : command.arguments) {
    std::visit([&](auto* value) { return AddValue(argument, *value, app); }, argument.value)
        ->type_name(argument.value_name)
        ->envname(argument.variable)
        ->required(!argument.name.starts_with('-'));
  }
  for (const Command& subcommand : command.subcommands) {
    Define(subcommand, *app.add_subcommand(subcommand.name, subcommand.help), exit_status);
  }
  if (command.rest != nullptr) app.usage("tensortap " + command.name + " [OPTIONS] -- COMMAND...");
  app.require_subcommand(0, 1);
  app.callback([&] {
    if (command.run) {
      exit_status = command.run();
    } else if (app.get_subcommands().empty()) {
      throw CLI::RequiredError::Subcommand(1);
    }
  });
}

std::string DescribeParseError(const Command& root, const CLI::App& app, const CLI::Error& error) {
  std::string what = error.what();
  if (!what.starts_with("tensortap: ")) what.insert(0, "tensortap: ");
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  const auto command = std::ranges::find(
      root.subcommands, chosen.empty() ? "" : chosen.front()->get_name(), &Command::name);
  std::vector<std::string_view> known;
  if (command == root.subcommands.end()) {
    for (const Command& each : root.subcommands) known.emplace_back(each.name);
  } else {
    for (const Argument& each : command->arguments) known.emplace_back(each.name);
  }
  for (const std::string& word : app.remaining(/*recurse=*/true)) {
    if (word == "nan_analyze" ||
        (word == "-i" && !chosen.empty() && chosen.front()->get_name() == "compare")) {
      return what +
             "\nmsprobe 8.1.2's commands begin with `tensortap -f pytorch` or `tensortap -f "
             "mindspore`.\n";
    }
    if (const auto nearest = NearestWord(word, known)) {
      return absl::StrCat(what, "\nDid you mean ", *nearest, "?\n");
    }
  }
  if (command == root.subcommands.end() || !command->run) return what + "\n\n" + app.help();
  return absl::StrCat(what, "\nSee `tensortap ", command->name, " --help`.\n");
}

// Moves the child command's words to `rest`, because CLI11 would split and unquote some of them.
// Returns how many words remain for CLI11.
int SplitOffChildCommand(const Command& root, int argc, char** argv) {
  const auto command = std::ranges::find(root.subcommands, argc > 1 ? argv[1] : "", &Command::name);
  if (command == root.subcommands.end() || command->rest == nullptr) return argc;
  int end = 2;
  while (end < argc && argv[end][0] == '-' && argv[end] != std::string_view("--")) {
    const auto flag = std::ranges::find(command->arguments, argv[end], &Argument::name);
    end += flag == command->arguments.end() || std::holds_alternative<bool*>(flag->value) ? 1 : 2;
  }
  if (end >= argc) return argc;
  command->rest->assign(argv + end + (argv[end] == std::string_view("--") ? 1 : 0), argv + argc);
  return end;
}

}  // namespace
}  // namespace tensortap

int main(int argc, char** argv) {
  // This silences gRPC, which would log each failure that the commands go on to explain.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  if (argc > 1 && tensortap::IsMsprobeCommandLine({argv + 1, argv + argc})) {
    return tensortap::RunAsMsprobe({argv + 1, argv + argc});
  }
  if (argc > 1 && tensortap::IsPythonCommand(argv[1])) {
    return tensortap::RunInPython({argv + 1, argv + argc});
  }
  if (argc == 3 && argv[1] == std::string_view("__workbook")) {
    return tensortap::WriteWorkbook(argv[2]);
  }
  tensortap::Command root{
      .name = "tensortap",
      .help =
          "tensortap records the tensors of a training run and finds where its numbers go wrong.",
      .subcommands = {
          tensortap::RunCommand(), tensortap::PreloadPathCommand(), tensortap::StatusCommand(),
          tensortap::WatchCommand(), tensortap::TailCommand(), tensortap::DumpCommand(),
          tensortap::SetCommand(), tensortap::CompareCommand(), tensortap::NanCommand(),
          tensortap::ShowCommand(), tensortap::VerifyCommand(), tensortap::RecoverCommand(),
          tensortap::ConfigCommand(), tensortap::AdumpCommand(), tensortap::DoctorCommand(),
          tensortap::CompletionCommand(), tensortap::OverflowCheckCommand()}};
  std::ranges::move(tensortap::PythonCommands(), std::back_inserter(root.subcommands));
  if (argc > 1 && argv[1] == std::string_view("__complete")) {
    return tensortap::Complete(root, {argv + 2, argv + argc});
  }
  CLI::App app(root.help, root.name);
  app.set_version_flag("--version", root.name + " " + tensortap::kVersion);
  app.failure_message([&root](const CLI::App* failed, const CLI::Error& error) {
    return tensortap::DescribeParseError(root, *failed, error);
  });
  int exit_status = EXIT_SUCCESS;
  tensortap::Define(root, app, exit_status);
  // The footer is set last, because subcommands defined after it would inherit it.
  app.footer(
      "msprobe's command lines work too, such as `tensortap compare -tp BAD -gp GOOD`. See "
      "`tensortap -f pytorch --help`.");
  try {
    app.parse(tensortap::SplitOffChildCommand(root, argc, argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : tensortap::kExitUsage;
  }
  if (std::cout.flush()) return exit_status;
  std::cerr << "tensortap: Can't write to standard output.\n";
  return EXIT_FAILURE;
}
