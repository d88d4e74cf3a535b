#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <memory>
#include <span>

#include "absl/strings/ascii.h"
#include "tools/cli/completion/commands.h"
#include "tools/cli/python/commands.h"

namespace tensortap {
namespace {

// Each script falls back to completing file names when tensortap offers no candidates.
constexpr std::string_view kBash = R"sh(_tensortap() {
  mapfile -t COMPREPLY < <(tensortap __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _tensortap tensortap
)sh";

constexpr std::string_view kZsh = R"sh(_tensortap() {
  local -a found=(${(f)"$(tensortap __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -- $found; else _files; fi
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }
compdef _tensortap tensortap
)sh";

constexpr std::string_view kFish = R"sh(function __tensortap
  set -l current (commandline -ct)
  tensortap __complete (commandline -opc)[2..] "$current" 2>/dev/null
end
complete -c tensortap -n '__tensortap | string length -q' -f -a '(__tensortap)'
)sh";

// Returns the flag that `word` names if that flag takes a value, and otherwise null.
const Argument* AwaitingValue(const Command& command, std::string_view word) {
  const auto found = std::ranges::find(command.arguments, word, &Argument::name);
  if (!word.starts_with('-') || found == command.arguments.end()) return nullptr;
  return std::holds_alternative<bool*>(found->value) ? nullptr : &*found;
}

std::vector<std::string> Offers(const Command& command, bool wants_flag) {
  std::vector<std::string> offers;
  offers.reserve(command.subcommands.size());
  for (const Command& subcommand : command.subcommands) offers.push_back(subcommand.name);
  for (const Argument& argument : command.arguments) {
    if (argument.name.starts_with('-') != wants_flag) continue;
    std::ranges::copy(wants_flag ? std::vector{argument.name} : argument.choices,
                      std::back_inserter(offers));
  }
  if (wants_flag) offers.emplace_back("--help");
  return offers;
}

std::vector<std::string> Candidates(const Command& root, std::span<const std::string> before,
                                    std::string_view current) {
  const Command* command = &root;
  const Argument* awaiting = nullptr;
  for (const std::string& word : before) {
    if (awaiting != nullptr) {
      if (word != "=") awaiting = nullptr;  // Bash splits --flag=value in three.
      continue;
    }
    if (command->rest != nullptr && (word == "--" || !word.starts_with('-'))) return {};
    const auto next = std::ranges::find(command->subcommands, word, &Command::name);
    awaiting = AwaitingValue(*command, word);
    if (next != command->subcommands.end()) {
      command = &*next;
    } else if (!command->subcommands.empty()) {
      return {};
    }
  }
  return awaiting != nullptr ? awaiting->choices : Offers(*command, current.starts_with('-'));
}

}  // namespace

int Complete(const Command& root, const std::vector<std::string>& words) {
  if (words.empty()) return EXIT_SUCCESS;
  const std::string& current = words.back();
  if (words.size() > 1 && IsPythonCommand(words.front()) && current.starts_with('-')) {
    return RunInPython({"__complete", words.front(), current});
  }
  for (const std::string& candidate :
       Candidates(root, std::span(words).first(words.size() - 1), current)) {
    if (candidate.starts_with(current)) std::cout << candidate << '\n';
  }
  return EXIT_SUCCESS;
}

Command CompletionCommand() {
  const auto shell = std::make_shared<std::string>();
  const auto run = [shell] {
    const std::map<std::string, std::string_view> scripts = {
        {"bash", kBash}, {"zsh", kZsh}, {"fish", kFish}};
    const auto script = scripts.find(absl::AsciiStrToLower(*shell));
    if (script == scripts.end()) {
      return FailUsage("There is no completion for \"", *shell, "\". Give bash, zsh or fish.");
    }
    std::cout << script->second;
    return EXIT_SUCCESS;
  };
  return {.name = "completion",
          .help =
              "Print a script that adds tab completion to a shell. Load it with: source "
              "<(tensortap completion bash)",
          .arguments = {{.name = "SHELL",
                         .help = "The shell: bash, zsh or fish",
                         .value = shell.get(),
                         .choices = {"bash", "zsh", "fish"}}},
          .run = run};
}

}  // namespace tensortap
