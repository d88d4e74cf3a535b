#pragma once

#include <optional>
#include <string>

namespace tensortap {

struct LinkArguments {
  std::string framework;
  std::optional<std::string> config_path;
  std::string overrides;
  bool idle = false;
  bool is_monitor = false;
  bool only_checks = false;
};

// Runs a link from start to end, as proto/abi/link_protocol.h describes, and then ends the process.
[[noreturn]] void RunLink(const LinkArguments& arguments);

}  // namespace tensortap
