// Serves proto/rpc/daemon.proto, with gRPC's standard health and reflection services.
//
// Ownership: what the context points to must outlive the server. Destruction gives links a moment
// to receive their last events, cancels what is left, and waits for the attachments to finish.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "common/libc/unique_fd.h"
#include "common/net/address.h"
#include "daemon/calls/record_feed.h"
#include "daemon/service/access.h"
#include "daemon/service/attachment.h"
#include "daemon/service/attachment_registry.h"
#include "daemon/service/flight_relay.h"
#include "daemon/service/ring_handover_server.h"

namespace tensortap {

struct RpcContext {
  ProducerFactory factory;
  RingHandoverServer& handover;
  AttachmentRegistry& registry;
  RecordFeed& feed;
  FlightRelay& relay;
  // Without allowed roots, a client on the network may not choose where files go.
  bool has_allowed_roots;
  // With a spool, a trainer chooses no path, and so needs only the right to read.
  bool has_spool;
  bool is_private;
};

class RpcServer {
 public:
  // Starts a server for the connections that are given to Adopt, which have every right.
  static std::unique_ptr<RpcServer> StartLocal(const RpcContext& context);
  // A port of 0 in `address` is replaced by the one that was chosen. `policy` must outlive the
  // server.
  static absl::StatusOr<std::unique_ptr<RpcServer>> StartOnNetwork(const RpcContext& context,
                                                                   const AccessPolicy& policy,
                                                                   Address& address);

  RpcServer() = default;
  RpcServer(const RpcServer&) = delete;
  RpcServer& operator=(const RpcServer&) = delete;
  virtual ~RpcServer() = default;

  // gRPC doesn't listen at the Unix socket itself, since it would not check who connects.
  virtual void Adopt(UniqueFd connection) = 0;

  // Health checks fail from now on.
  virtual void BeginDraining() = 0;
};

}  // namespace tensortap
