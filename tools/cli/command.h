// How a subcommand describes itself. Only main.cc sees the flag parser, which is slow to compile.
//
// To add one, write a file with a function that returns its Command, and list it in main.cc.
#ifndef TENSORTAP_TOOLS_CLI_COMMAND_H_
#define TENSORTAP_TOOLS_CLI_COMMAND_H_

#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace tensortap {

struct Argument {
  std::string name;  // "--flag", or "NAME" for a positional argument, which is required.
  std::string help;
  // Where its value goes, in memory that the command's `run` keeps alive. A bool takes no value.
  std::variant<bool*, std::string*> value;
  std::string value_name = {};
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Argument> arguments = {};
  // Returns the exit status. Empty for a command that only groups others.
  std::function<int()> run = {};
  std::vector<Command> subcommands = {};
};

Command ConfigCommand();
Command StatusCommand();

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_COMMAND_H_
