// Serves proto/rpc/daemon.proto. This is the only part of the daemon that knows gRPC.
//
// Ownership: the desk and the roster must outlive it. Destruction gives links a moment to hear
// their last events, cancels what is left, and waits for the attachments to finish.
#ifndef TENSORTAP_DAEMON_SERVICE_RPC_SERVER_H_
#define TENSORTAP_DAEMON_SERVICE_RPC_SERVER_H_

#include <memory>

#include "daemon/service/attachment.h"
#include "daemon/service/ring_desk.h"
#include "daemon/service/roster.h"
#include "proto/rpc/daemon.pb.h"
#include "proto/unique_fd.h"

namespace tensortap {

class RpcServer {
 public:
  // `identity` is the constant part of each reply to Status.
  static std::unique_ptr<RpcServer> Start(v1::StatusReply identity, ProducerFactory factory,
                                          RingDesk& desk, Roster& roster);

  RpcServer() = default;
  RpcServer(const RpcServer&) = delete;
  RpcServer& operator=(const RpcServer&) = delete;
  virtual ~RpcServer() = default;

  // gRPC doesn't listen for itself, since it would not check who connects.
  virtual void Adopt(UniqueFd connection) = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SERVICE_RPC_SERVER_H_
