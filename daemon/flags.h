// Parses tensortapd's command line. Every flag can also be given as an environment variable.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "daemon/service/access.h"

namespace tensortap {

struct Flags {
  std::string socket;
  std::uint32_t max_processes = 1024;
  std::string max_bytes;
  std::string keep_steps;
  std::string min_free;
  bool is_private = false;
  double first_client_wait = 10;

  std::string log_file;
  std::string log_level = "info";
  std::string log_format = "auto";

  std::string listen;
  std::string http;
  std::vector<std::string> http_hosts;
  std::vector<std::string> allowed_roots;
  std::string spool;
  AccessFlags access;
  std::string peers;
  std::string tls_ca;
};

// Returns an exit status if the daemon should not start, as after --help or an error in a flag.
std::optional<int> ParseFlags(int argc, char** argv, Flags& flags);

}  // namespace tensortap
