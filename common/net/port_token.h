// A daemon that is given no credentials makes a token for its loopback ports. It keeps the token in
// one file for each port, which only its own user can read. That user's clients find the file from
// the address that they connect to.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/net/address.h"

namespace tensortap {

absl::StatusOr<std::string> MakeToken();

// "localhost" can stand for an IPv4 and an IPv6 address, and another user could listen at the one
// that the daemon leaves free. So the daemon and its clients both replace it with 127.0.0.1.
Address WithNumericLoopback(Address address);

// Returns an empty string if no daemon of this user has left a token for that address.
std::string FindPortToken(const Address& address);

// Removes the files that it wrote when it is destroyed.
class PortTokenFiles {
 public:
  PortTokenFiles() = default;
  PortTokenFiles(const PortTokenFiles&) = delete;
  PortTokenFiles& operator=(const PortTokenFiles&) = delete;
  ~PortTokenFiles();

  // The caller must be listening at `address`, so that it can't overwrite another daemon's file.
  absl::Status Write(const Address& address, const std::string& token);

 private:
  std::vector<std::string> paths_;
};

}  // namespace tensortap
