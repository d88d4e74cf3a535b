#include <getopt.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "absl/status/status.h"
#include "client/link/inheritance.h"
#include "client/link/link.h"
#include "client/link/trainer.h"
#include "proto/config/read_config.h"
#include "proto/rpc/exit_codes.h"

namespace tensortap {
namespace {

constexpr char kUsage[] =
    "Usage: tensortap-link --framework NAME [--config PATH] [--overrides JSON] [--idle] "
    "[--monitor] [--check]\n"
    "Speaks to tensortapd for one trainer. tensortap's hooks start it; it is no use by hand.\n";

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
  while (true) {
    switch (getopt_long(argc, argv, "", kOptions.data(), nullptr)) {
      case 'f':
        arguments.framework = optarg;
        break;
      case 'c':
        arguments.config_path = optarg;
        break;
      case 'o':
        arguments.overrides = optarg;
        break;
      case 'i':
        arguments.idle = true;
        break;
      case 'm':
        arguments.is_monitor = true;
        break;
      case 'k':
        arguments.only_checks = true;
        break;
      case -1:
        if (optind != argc || arguments.framework.empty()) return std::nullopt;
        return arguments;
      default:
        return std::nullopt;
    }
  }
}

int CheckConfig(const LinkArguments& arguments) {
  const absl::Status status = ReadConfig(arguments.config_path, arguments.overrides).status();
  Trainer::Reply(status.ok() ? LinkOutcome::kAttached : LinkOutcome::kRefused, status.message());
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace tensortap

int main(int argc, char** argv) {
  tensortap::IgnoreJobSignals();
  tensortap::DropTrainerDescriptors();
  if (const auto arguments = tensortap::ParseArguments(argc, argv)) {
    if (arguments->only_checks) return tensortap::CheckConfig(*arguments);
    tensortap::RunLink(*arguments);
  }
  std::fputs(tensortap::kUsage, stderr);
  return tensortap::kExitUsage;
}
