// The token that a daemon makes for its loopback ports when it is given no credentials. It keeps
// the token in a file for each port, which only its own user can read, and that user's clients find
// the file by the address that they dial.
#ifndef TENSORTAP_COMMON_NET_PORT_TOKEN_H_
#define TENSORTAP_COMMON_NET_PORT_TOKEN_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/net/address.h"

namespace tensortap {

absl::StatusOr<std::string> MakeToken();

// "localhost" can stand for two addresses, and another user could listen at the one that the daemon
// leaves free. So both ends of such a token use this address in its place.
Address WithNumericLoopback(Address address);

std::string PortTokenPath(const Address& address);

// Empty if no daemon of this user's has left a token for that address.
std::string FindPortToken(const Address& address);

// Removes the files that it wrote when it is destroyed.
class PortTokenFiles {
 public:
  PortTokenFiles() = default;
  PortTokenFiles(const PortTokenFiles&) = delete;
  PortTokenFiles& operator=(const PortTokenFiles&) = delete;
  ~PortTokenFiles();

  // The caller must be listening at `address`, so that the file is no other daemon's.
  absl::Status Write(const Address& address, const std::string& token);

 private:
  std::vector<std::string> paths_;
};

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_NET_PORT_TOKEN_H_
