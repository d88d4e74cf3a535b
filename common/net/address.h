// Where a daemon listens on the network.
#ifndef TENSORTAP_COMMON_NET_ADDRESS_H_
#define TENSORTAP_COMMON_NET_ADDRESS_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensortap {

inline constexpr int kDefaultRpcPort = 7470;
inline constexpr int kDefaultHttpPort = 7471;

struct Address {
  std::string host;  // In lower case, and without an IPv6 address's brackets.
  int port = 0;

  // Takes HOST, HOST:PORT, [IPV6]:PORT or, for this machine alone, PORT.
  static absl::StatusOr<Address> Parse(std::string_view text, int default_port);

  [[nodiscard]] std::string ToString() const;
  [[nodiscard]] bool IsNumeric() const;
  // By its spelling alone, so that no resolver has a say.
  [[nodiscard]] bool IsLoopback() const;
};

std::string ThisHostName();

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_NET_ADDRESS_H_
