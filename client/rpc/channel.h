// Connections to daemons, with gRPC kept out of sight. None heeds a proxy variable, and a token
// never leaves this machine unencrypted.
#ifndef TENSORTAP_CLIENT_RPC_CHANNEL_H_
#define TENSORTAP_CLIENT_RPC_CHANNEL_H_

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
  // Without a token, the address under which this user's daemon may have left one. It is looked up
  // for each call, since a daemon makes a new one each time that it starts.
  std::optional<Address> token_address = {};

  void Authorize(grpc::ClientContext& call) const;
};

// For a connection made with ConnectTo, so the peer's user has been checked. It never reconnects.
Channel ChannelOver(UniqueFd connection);

struct CredentialFiles {
  std::string tls_ca;
  std::string token_file;
  std::string client_cert;
  std::string client_key;

  // From TENSORTAP_TLS_CA and the like.
  static CredentialFiles FromEnvironment();
  // Those of a `tls_path`, by msprobe's names. None if it is empty.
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

// Says what a failure to connect most likely means.
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_RPC_CHANNEL_H_
