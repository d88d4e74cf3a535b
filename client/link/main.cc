#include <getopt.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "client/link/inherited_state.h"
#include "client/link/link.h"
#include "client/link/stop_note.h"
#include "client/link/trainer.h"
#include "common/config/read_config.h"
#include "common/net/exit_codes.h"
#include "proto/abi/last_start.h"

namespace tensortap {
namespace {

constexpr char kUsage[] =
    "Usage: tensortap-link --framework NAME [--config PATH] [--overrides JSON] [--idle] "
    "[--monitor] [--check]\n"
    "Connects one training process to tensortapd. tensortap starts this program itself, so there "
    "is no need to run it by hand.\n";

std::optional<LinkArguments> ParseArguments(int argc, char** argv) {
  constexpr std::array<option, 7> kOptions = {{{"framework", required_argument, nullptr, 'f'},
                                               {"config", required_argument, nullptr, 'c'},
                                               {"overrides", required_argument, nullptr, 'o'},
                                               {"idle", no_argument, nullptr, 'i'},
                                               {"monitor", no_argument, nullptr, 'm'},
                                               {"check", no_argument, nullptr, 'k'},
                                               {}}};
  LinkArguments arguments;
  opterr = 0;
  for (int flag = 0; (flag = getopt_long(argc, argv, "", kOptions.data(), nullptr)) != -1;) {
    if (flag == '?') return std::nullopt;
    if (flag == 'f') arguments.framework = optarg;
    if (flag == 'c') arguments.config_path = optarg;
    if (flag == 'o') arguments.overrides = optarg;
    if (flag == 'i') arguments.idle = true;
    if (flag == 'm') arguments.is_monitor = true;
    if (flag == 'k') arguments.only_checks = true;
  }
  if (optind != argc || arguments.framework.empty()) return std::nullopt;
  return arguments;
}

int CheckConfig(const LinkArguments& arguments) {
  const absl::Status status = ReadConfig(arguments.config_path, arguments.overrides).status();
  Trainer::Reply(status.ok() ? LinkOutcome::kAttached : LinkOutcome::kRefused, status.message());
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}

// Writes a StopNote from the arguments that follow kNoteStopFlag.
int NoteStop(std::span<char*, 4> words) {
  // The reply comes first, so that the trainer doesn't wait for the disk.
  Trainer::Reply(LinkOutcome::kAttached, "");
  StopNote note{.dump_path = words[0], .cause = "its link to the daemon had died"};
  const bool is_valid = absl::SimpleAtoi(words[1], &note.pid) &&
                        absl::SimpleAtoi(words[2], &note.rank) &&
                        absl::SimpleAtoi(words[3], &note.step);
  return is_valid && !note.Write().empty() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace tensortap

int main(int argc, char** argv) {
  tensortap::IgnoreJobSignals();
  tensortap::DropTrainerDescriptors();
  if (argc == 6 && std::string_view(argv[1]) == tensortap::kNoteStopFlag) {
    return tensortap::NoteStop(std::span<char*, 4>(argv + 2, 4));
  }
  if (const auto arguments = tensortap::ParseArguments(argc, argv)) {
    if (arguments->only_checks) return tensortap::CheckConfig(*arguments);
    tensortap::RunLink(*arguments);
  }
  std::fputs(tensortap::kUsage, stderr);
  return tensortap::kExitUsage;
}
