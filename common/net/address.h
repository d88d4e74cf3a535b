// Parses and prints the network address of a daemon.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensortap {

inline constexpr int kDefaultRpcPort = 7470;
inline constexpr int kDefaultHttpPort = 7471;

struct Address {
  std::string host;  // The host is in lower case, and an IPv6 address has no brackets.
  int port = 0;

  // Accepts HOST, HOST:PORT or [IPV6]:PORT. A PORT alone means that port on 127.0.0.1.
  static absl::StatusOr<Address> Parse(std::string_view text, int default_port);

  [[nodiscard]] std::string ToString() const;
  [[nodiscard]] bool IsNumeric() const;
  // Decides from the host's spelling alone, so that a name server can't change the answer.
  [[nodiscard]] bool IsLoopback() const;
};

std::string ThisHostName();

}  // namespace tensortap
