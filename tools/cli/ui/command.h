// How a subcommand describes itself. Only main.cc sees the flag parser, which is slow to compile.
//
// To add one, write a file with a function that returns its Command, and list it in main.cc.
#ifndef TENSORTAP_TOOLS_CLI_UI_COMMAND_H_
#define TENSORTAP_TOOLS_CLI_UI_COMMAND_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"

namespace tensortap {

struct Argument {
  std::string name;  // "--flag", or "NAME" for a positional argument, which is required.
  std::string help;
  // Where its value goes, in memory that the command's `run` keeps alive. A bool takes no value,
  // and a vector any number, given apart or joined by commas.
  std::variant<bool*, std::int64_t*, double*, std::string*, std::optional<std::int64_t>*,
               std::optional<std::string>*, std::optional<std::vector<std::string>>*>
      value;
  std::string value_name = {};
  std::string variable = {};              // Stands in for the flag.
  std::vector<std::string> choices = {};  // What a shell offers for its value.
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Argument> arguments = {};
  // Returns the exit status. Empty for a command that only groups others.
  std::function<int()> run = {};
  std::vector<Command> subcommands = {};
  // If set, it gets the words after `--`, or from the first that is no flag, as they stand.
  std::vector<std::string>* rest = nullptr;
};

// Prints each line of the message to standard error.
void Warn(std::string_view message);
// The same, and returns the exit status: 2 for InvalidArgument, and otherwise 1.
int Fail(const absl::Status& why);

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_UI_COMMAND_H_
