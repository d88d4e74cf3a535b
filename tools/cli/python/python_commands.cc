#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "tools/cli/package/installed_files.h"
#include "tools/cli/python/commands.h"

namespace tensortap {
namespace {

// The current folder is removed from sys.path, because it may be a dump that somebody else made.
constexpr char kBootstrap[] =
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)]; "
    "from tensortap._commands import main; main()";

}  // namespace

std::vector<Command> PythonCommands() {
  return {
      {.name = "run_ut",
       .help = "Run each recorded API call again, and check its result against the CPU's"},
      {.name = "multi_run_ut", .help = "Do the work of run_ut in several processes"},
      {.name = "acc_check", .help = "This is msprobe 26's name for run_ut"},
      {.name = "multi_acc_check", .help = "This is msprobe 26's name for multi_run_ut"},
      {.name = "api_precision_compare", .help = "Compare the run_ut results of two devices"},
      {.name = "run_overflow_check",
       .help = "Find the calls that overflow on the device but not on the CPU"},
      {.name = "op_script", .help = "Write a standalone script that reproduces one call"},
      {.name = "grad_compare",
       .help = "Compare the signs of the gradients in two runs of the task grad_probe"},
      {.name = "alerts", .help = "List the training monitor's earliest alerts across all ranks"},
      {.name = "csv2tensorboard",
       .help = "Convert the training monitor's CSV files to TensorBoard event files"}};
}

bool IsPythonCommand(std::string_view name) {
  const std::vector<Command> commands = PythonCommands();
  return std::ranges::count(commands, name, &Command::name) != 0;
}

int RunInPython(const std::vector<std::string>& words) {
  const char* const chosen = std::getenv("TENSORTAP_PYTHON");
  std::vector<std::string> command = {
      chosen != nullptr && *chosen != '\0' ? chosen : DefaultPython(), "-c", kBootstrap,
      PackageFolder().parent_path().string()};
  command.insert(command.end(), words.begin(), words.end());
  execvp(command.front().c_str(), Pointers(command).data());
  return Fail(absl::ErrnoToStatus(
      errno, absl::StrCat("Set TENSORTAP_PYTHON to the Python that has your framework. Can't run ",
                          command.front())));
}

}  // namespace tensortap
