#include "tools/cli/live/node_flags.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/libc/descriptor_limit.h"
#include "common/net/socket_paths.h"

namespace tensortap {
namespace {

constexpr double kMaxTimeoutSeconds = 3600;

}  // namespace

std::vector<Argument> NodeFlags::AppendTo(std::vector<Argument> own) {
  const auto file = [](const char* name, const char* help, std::string& value) {
    return Argument{.name = name, .help = help, .value = &value, .value_name = "FILE"};
  };
  own.insert(
      own.end(),
      {{.name = "--nodes",
        .help = "The nodes whose daemons to ask, such as gpu[01-16], host:7470 or @hostfile. "
                "Default: this machine",
        .value = &nodes_,
        .value_name = "LIST",
        .variable = "TENSORTAP_NODES"},
       {.name = "--socket",
        .help = "Ask the daemons at this socket. Default: $TENSORTAP_SOCKET, or else "
                "/tmp/tensortap-<uid>/daemon.sock",
        .value = &socket_,
        .value_name = "PATH"},
       file("--tls-ca",
            "Connect with TLS, and trust the daemons whose certificates this CA certificate "
            "signed. Default: $TENSORTAP_TLS_CA",
            credentials_.tls_ca),
       file("--token-file",
            "A file with an access token that the daemons accept. Default: $TENSORTAP_TOKEN_FILE",
            credentials_.token_file),
       file(
           "--client-cert",
           "Your client certificate, for daemons that require one. Default: $TENSORTAP_CLIENT_CERT",
           credentials_.client_cert),
       file("--client-key",
            "The private key of the client certificate. Default: $TENSORTAP_CLIENT_KEY",
            credentials_.client_key),
       {.name = "--timeout",
        .help = "How long to wait for a node before reporting it as unreachable. Default: 3",
        .value = &timeout_,
        .value_name = "SECONDS"}});
  return own;
}

absl::StatusOr<Cluster> NodeFlags::Open() const {
  if (std::isnan(timeout_) || timeout_ <= 0 || timeout_ > kMaxTimeoutSeconds) {
    return UsageError("--timeout is ", timeout_, ". Give a number of seconds above 0 and up to ",
                      kMaxTimeoutSeconds, ".");
  }
  if (is_local()) {
    const absl::StatusOr<SocketPaths> paths = SocketPaths::Locate(socket_);
    if (!paths.ok()) return paths.status();
    // Each container and batch job on this machine may have a private daemon of its own.
    std::vector<Node> nodes;
    for (std::string& socket : paths->FindRunning())
      nodes.push_back({std::move(socket), std::nullopt});
    if (nodes.empty()) nodes.push_back({paths->rpc(), std::nullopt});
    return Cluster::Of(std::move(nodes), {});
  }
  absl::StatusOr<std::vector<Node>> nodes = ParseNodes(nodes_);
  if (!nodes.ok()) return nodes.status();
  RaiseDescriptorLimit();
  return Cluster::Of(*std::move(nodes), credentials_);
}

std::chrono::milliseconds NodeFlags::timeout() const {
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(timeout_));
}

absl::Status NodeFlags::Explain(const std::string& node, const absl::Status& why) const {
  if (!is_local()) return absl::UnavailableError(absl::StrCat(node, ": ", why.message()));
  if (!absl::IsNotFound(why)) {
    return absl::UnavailableError(absl::StrCat("The daemon at ", node, ": ", why.message()));
  }
  return absl::UnavailableError(
      absl::StrCat(why.message(),
                   " A daemon starts when a job that uses tensortap reaches its first step, and "
                   "exits after the job. You can also run tensortapd yourself. "
                   "If the job sets ",
                   kSocketVariable, ", give that path as --socket."));
}

}  // namespace tensortap
