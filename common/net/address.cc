#include "common/net/address.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <optional>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace tensortap {
namespace {

constexpr int kMaxPort = 65535;
constexpr std::size_t kMaxHostBytes = 253;

bool IsNumber(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

bool IsHostName(std::string_view text) {
  return !text.empty() && text.size() <= kMaxHostBytes && std::ranges::all_of(text, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_';
  });
}

}  // namespace

absl::StatusOr<Address> Address::Parse(std::string_view text, int default_port) {
  std::string_view host = absl::StripAsciiWhitespace(text);
  std::optional<std::string_view> port;
  if (IsNumber(host)) {
    port = host;
    host = "127.0.0.1";
  } else if (const std::size_t colon = host.rfind(':');
             colon != std::string_view::npos &&
             (colon == host.find(':') || host[colon - 1] == ']')) {
    port = host.substr(colon + 1);
    host = host.substr(0, colon);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  Address address{.host = absl::AsciiStrToLower(host), .port = default_port};
  if ((port && (!IsNumber(*port) || !absl::SimpleAtoi(*port, &address.port))) ||
      address.port > kMaxPort || !(IsHostName(host) || address.IsNumeric())) {
    return absl::InvalidArgumentError(absl::StrCat(
        "\"", text.substr(0, kMaxHostBytes), "\" is not an address. Write HOST or HOST:PORT, such ",
        "as 127.0.0.1:", default_port, ", with a port up to ", kMaxPort, "."));
  }
  return address;
}

std::string Address::ToString() const {
  return absl::StrContains(host, ':') ? absl::StrCat("[", host, "]:", port)
                                      : absl::StrCat(host, ":", port);
}

bool Address::IsNumeric() const {
  in6_addr bytes{};
  return inet_pton(AF_INET, host.c_str(), &bytes) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &bytes) == 1;
}

bool Address::IsLoopback() const {
  return host == "localhost" || host == "::1" || (host.starts_with("127.") && IsNumeric());
}

std::string ThisHostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace tensortap
