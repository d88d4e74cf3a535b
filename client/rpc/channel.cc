#include "client/rpc/channel.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>

#include <cstdlib>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/net/port_token.h"
#include "common/net/secrets.h"

namespace tensortap {
namespace {

constexpr int kMaxReplyBytes = 256 << 20;
constexpr int kMaxBackoffMilliseconds = 1000;
constexpr int kKeepAliveMilliseconds = 30'000;

grpc::ChannelArguments CommonArguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxReplyBytes);
  return arguments;
}

std::string Variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Each pair has a phrase in gRPC's message, and the message that we show instead.
constexpr std::pair<std::string_view, std::string_view> kCauses[] = {
    {"Connection refused",
     "Nothing listens there. Start tensortapd with --listen, or the checker of online_run_ut."},
    {"errors resolving", "The name doesn't resolve. Check its spelling."},
    {"DNS resolution failed", "The name doesn't resolve. Check its spelling."},
    {"unreachable", "There is no route to that host. Check its address and the network."},
    {"No route to host", "There is no route to that host. Check its address and the network."},
    {"CERTIFICATE_VERIFY_FAILED",
     "The daemon's certificate has expired, or wasn't signed by the one in --tls-ca."},
    {"certificate verify failed",
     "The daemon's certificate has expired, or wasn't signed by the one in --tls-ca."},
    {"not in peer certificate",
     "The daemon's certificate is for other names. Use one of those names, or add this name to the "
     "certificate."},
    {"WRONG_VERSION_NUMBER",
     "The daemon doesn't speak TLS. Leave out --tls-ca, or start the daemon with --tls-cert."},
    {"failed to connect to all addresses",
     "The daemon hung up. If it uses TLS, give --tls-ca, and check any --client-cert."}};

}  // namespace

void Channel::Authorize(grpc::ClientContext& call) const {
  const std::string sent = token_address ? FindPortToken(*token_address) : token;
  if (!sent.empty()) call.AddMetadata("authorization", "Bearer " + sent);
}

Channel ChannelOver(UniqueFd connection) {
  return {.connection = grpc::CreateCustomInsecureChannelFromFd("tensortapd", connection.Release(),
                                                                CommonArguments()),
          .token = ""};
}

CredentialFiles CredentialFiles::FromEnvironment() {
  return {.tls_ca = Variable("TENSORTAP_TLS_CA"),
          .token_file = Variable("TENSORTAP_TOKEN_FILE"),
          .client_cert = Variable("TENSORTAP_CLIENT_CERT"),
          .client_key = Variable("TENSORTAP_CLIENT_KEY")};
}

CredentialFiles CredentialFiles::In(const std::string& folder) {
  if (folder.empty()) return {};
  return {.tls_ca = folder + "/ca.crt",
          .token_file = "",
          .client_cert = folder + "/client.crt",
          .client_key = folder + "/client.key"};
}

absl::StatusOr<Dialer> Dialer::Create(const CredentialFiles& files) {
  Dialer dialer;
  if (!files.token_file.empty()) {
    absl::StatusOr<std::string> token = ReadToken("--token-file", files.token_file);
    if (!token.ok()) return token.status();
    dialer.token_ = *std::move(token);
  }
  const absl::StatusOr<KeyPair> own =
      ReadKeyPair("--client-cert", files.client_cert, "--client-key", files.client_key);
  if (!own.ok()) return own.status();
  if (files.tls_ca.empty()) {
    if (own->key.empty()) return dialer;
    return absl::InvalidArgumentError("--client-cert needs TLS. Add --tls-ca.");
  }
  const absl::StatusOr<std::string> authorities = ReadCertificates("--tls-ca", files.tls_ca);
  if (!authorities.ok()) return authorities.status();
  dialer.tls_ = grpc::SslCredentials({.pem_root_certs = *authorities,
                                      .pem_private_key = own->key,
                                      .pem_cert_chain = own->certificates});
  return dialer;
}

absl::StatusOr<Channel> Dialer::Dial(const Address& address) const {
  if (tls_ == nullptr && !address.IsLoopback()) {
    return absl::InvalidArgumentError(
        absl::StrCat(address.ToString(),
                     " is on another machine, where daemons speak only TLS. Give --tls-ca (or set "
                     "TENSORTAP_TLS_CA) to the certificate that signed the daemon's."));
  }
  grpc::ChannelArguments arguments = CommonArguments();
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kMaxBackoffMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepAliveMilliseconds);
  const bool seeks_token = token_.empty() && address.IsLoopback();
  // With TLS the name is kept, because the certificate proves who answers and may list only that
  // name.
  const Address target = seeks_token && tls_ == nullptr ? WithNumericLoopback(address) : address;
  std::string_view scheme = "dns:///";
  if (target.IsNumeric()) scheme = absl::StrContains(target.host, ':') ? "ipv6:" : "ipv4:";
  return Channel{
      .connection = grpc::CreateCustomChannel(
          absl::StrCat(scheme, target.ToString()),
          tls_ != nullptr ? tls_ : grpc::InsecureChannelCredentials(), arguments),
      .token = token_,
      .token_address = seeks_token ? std::optional(WithNumericLoopback(address)) : std::nullopt};
}

absl::Status FromGrpc(const grpc::Status& status) {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  for (const auto& [symptom, cause] : kCauses) {
    if (code == absl::StatusCode::kUnavailable &&
        absl::StrContains(status.error_message(), symptom)) {
      return {code, cause};
    }
  }
  return {code, status.error_message()};
}

}  // namespace tensortap
