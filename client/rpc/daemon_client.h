// The calls that a client makes to tensortapd, with gRPC kept out of sight.
//
// Each runs over a connection that the caller made with ConnectTo. So gRPC resolves no name, heeds
// no proxy variable and never backs off, and the peer's user has been checked.
#ifndef TENSORTAP_CLIENT_RPC_DAEMON_CLIENT_H_
#define TENSORTAP_CLIENT_RPC_DAEMON_CLIENT_H_

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "proto/rpc/daemon.pb.h"
#include "proto/unique_fd.h"

namespace tensortap {

absl::StatusOr<v1::StatusReply> QueryStatus(UniqueFd connection, std::chrono::milliseconds timeout);

// One Attach call. Destroying it cancels the call.
//
// Threading: one caller at a time. The listener runs on a thread that the call owns.
class AttachCall {
 public:
  struct Listener {
    std::function<void(std::string_view line)> on_notice;
    // At most once, after acceptance, if the daemon ends the call before SayTrainerIsGone, or dies.
    // `finished` tells whether it wrote its last files first.
    std::function<void(bool finished)> on_lost;
  };

  // Doesn't wait.
  static std::unique_ptr<AttachCall> Start(UniqueFd connection, v1::AttachRequest request,
                                           Listener listener);

  AttachCall() = default;
  AttachCall(const AttachCall&) = delete;
  AttachCall& operator=(const AttachCall&) = delete;
  virtual ~AttachCall() = default;

  // The errors are those of daemon.proto, and DeadlineExceeded.
  virtual absl::Status AwaitAccepted(std::chrono::steady_clock::time_point deadline) = 0;

  // Asks the daemon for the last files.
  virtual void SayTrainerIsGone() = 0;

  // Whether the call has ended, and the listener has heard all of it.
  virtual bool AwaitEnd(std::chrono::milliseconds timeout) = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_RPC_DAEMON_CLIENT_H_
