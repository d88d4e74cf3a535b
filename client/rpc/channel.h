// Connects to daemons, and keeps gRPC's headers out of its callers. No connection heeds a proxy
// variable, and a token never leaves this machine unencrypted.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/libc/unique_fd.h"
#include "common/net/address.h"

namespace grpc {
class Channel;
class ChannelCredentials;
class ClientContext;
class Status;
}  // namespace grpc

namespace tensortap {

struct Channel {
  std::shared_ptr<grpc::Channel> connection;
  std::string token;
  // If no token was given, this user's daemon may have left one under this address. The token is
  // looked up for each call, since a daemon makes a new one each time that it starts.
  std::optional<Address> token_address = {};

  void Authorize(grpc::ClientContext& call) const;
};

// The connection must come from ConnectTo, which has checked the peer's user. The channel never
// reconnects.
Channel ChannelOver(UniqueFd connection);

struct CredentialFiles {
  std::string tls_ca;
  std::string token_file;
  std::string client_cert;
  std::string client_key;

  // Reads TENSORTAP_TLS_CA and the related variables.
  static CredentialFiles FromEnvironment();
  // Returns the files in a `tls_path`, by msprobe's names, or none if `folder` is empty.
  static CredentialFiles In(const std::string& folder);
};

// Threading: Dial may be called from any thread.
class Dialer {
 public:
  static absl::StatusOr<Dialer> Create(const CredentialFiles& files);

  // Doesn't wait. InvalidArgument: the address is on another machine, and there is no TLS.
  [[nodiscard]] absl::StatusOr<Channel> Dial(const Address& address) const;

 private:
  Dialer() = default;

  std::shared_ptr<grpc::ChannelCredentials> tls_;
  std::string token_;
};

// Converts a status, and rewords a failure to connect to say what it most likely means.
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace tensortap
