#include <getopt.h>

#include <array>
#include <cstdio>
#include <optional>

#include "client/link/inheritance.h"
#include "client/link/link.h"
#include "proto/rpc/exit_codes.h"

namespace tensortap {
namespace {

constexpr char kUsage[] =
    "Usage: tensortap-link --framework NAME [--config PATH] [--overrides JSON] [--idle] "
    "[--monitor]\n"
    "Speaks to tensortapd for one trainer. tensortap's hooks start it; it is no use by hand.\n";

std::optional<LinkArguments> ParseArguments(int argc, char** argv) {
  constexpr std::array<option, 6> kOptions = {{{"framework", required_argument, nullptr, 'f'},
                                               {"config", required_argument, nullptr, 'c'},
                                               {"overrides", required_argument, nullptr, 'o'},
                                               {"idle", no_argument, nullptr, 'i'},
                                               {"monitor", no_argument, nullptr, 'm'},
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
      case -1:
        if (optind != argc || arguments.framework.empty()) return std::nullopt;
        return arguments;
      default:
        return std::nullopt;
    }
  }
}

}  // namespace
}  // namespace tensortap

int main(int argc, char** argv) {
  tensortap::IgnoreJobSignals();
  tensortap::DropTrainerDescriptors();
  if (const auto arguments = tensortap::ParseArguments(argc, argv)) tensortap::RunLink(*arguments);
  std::fputs(tensortap::kUsage, stderr);
  return tensortap::kExitUsage;
}
