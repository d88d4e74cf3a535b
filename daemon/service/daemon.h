// A Daemon is a running tensortapd. It owns the sockets, and the loop that accepts clients.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "common/net/socket_paths.h"
#include "daemon/service/attachment.h"
#include "daemon/service/attachment_registry.h"
#include "daemon/service/ring_handover_server.h"
#include "daemon/service/rpc_server.h"
#include "daemon/service/socket_claim.h"

namespace tensortap {

struct DaemonOptions {
  std::uint32_t max_processes = 1024;
  // A private daemon exits after its last client, or if none has come in time.
  bool is_private = false;
  std::chrono::milliseconds first_client_wait = std::chrono::seconds(10);
  ProducerFactory attach_producer = Producer::Attach;
  AllowedRoots allowed_roots;
  std::string spool;  // If this absolute path is set, it takes the place of every dump path.
  OutputLimits limits;
  // The caller must have checked `listen` and `access` with CheckListener.
  std::optional<Address> listen;
  AccessPolicy access;
  std::optional<Cluster> peers;  // The cluster's credentials must allow control.
};

class Daemon {
 public:
  // Clients can connect from now on, and are served once Run is called.
  // AlreadyExists: another daemon serves the socket.
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(const SocketPaths& paths,
                                                       DaemonOptions options);

  Daemon(std::unique_ptr<SocketClaim> claim, DaemonOptions options);

  AttachmentRegistry& registry() { return registry_; }
  // The address has the port that was chosen.
  [[nodiscard]] const std::optional<Address>& listen_address() const { return options_.listen; }

  // Serves until `stop` is readable or, if private, it has no more clients. Then removes the
  // sockets and writes every trainer's last files. Call it once.
  void Run(int stop);

 private:
  // Waits for activity on the sockets, and handles it. Returns false if `stop` is readable.
  bool ServeOnce(int stop);
  [[nodiscard]] bool IsPrivateAndUnused() const;
  RpcContext Context();

  DaemonOptions options_;
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  bool had_client_ = false;
  std::unique_ptr<SocketClaim> claim_;
  RingHandoverServer handover_;
  RecordFeed feed_;
  AttachmentRegistry registry_;
  FlightRelay relay_{registry_, options_.peers, claim_->paths()};
  // The servers are declared last, since they use the other members.
  std::unique_ptr<RpcServer> server_;
  std::unique_ptr<RpcServer> network_server_;
};

}  // namespace tensortap
