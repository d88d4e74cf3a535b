// Describes a subcommand as plain data, so that only main.cc includes CLI11, which is very slow to
// compile.
//
// To add a command, write a function that returns its Command, declare it in commands.h, and list
// it in main.cc.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace tensortap {

struct Argument {
  std::string name;  // "--flag", or "NAME" for a positional argument, which is required.
  std::string help;
  // Points to where the value is stored, which the command's `run` must keep alive. A bool flag
  // takes no value. A vector takes any number, as separate words or joined by commas.
  std::variant<bool*, std::int64_t*, double*, std::string*, std::optional<std::int64_t>*,
               std::optional<std::string>*, std::optional<std::vector<std::string>>*>
      value;
  std::string value_name = {};
  std::string variable = {};  // The environment variable that is read if the flag is absent.
  std::vector<std::string> choices = {};  // The values that shell completion offers.
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Argument> arguments = {};
  // Runs the command and returns its exit status. It is empty if the command only groups others.
  std::function<int()> run = {};
  std::vector<Command> subcommands = {};
  // If this is set, it receives the unparsed words after `--`, or those from the first word that is
  // not a flag.
  std::vector<std::string>* rest = nullptr;
};

// Prints each line of the message to standard error.
void Warn(std::string_view message);
// Prints the error as Warn does, and returns the exit status: 2 for InvalidArgument, otherwise 1.
int Fail(const absl::Status& why);

// Returns the error for a wrong command line, with the message that `parts` make up.
absl::Status UsageError(const auto&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

int FailUsage(const auto&... parts) { return Fail(UsageError(parts...)); }

// Returns the null-terminated array that exec takes. It points into `words`.
std::vector<char*> Pointers(std::vector<std::string>& words);

}  // namespace tensortap
