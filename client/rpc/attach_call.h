// Runs one Attach call to a daemon. Destroying the object cancels the call.
//
// Threading: Send and SayTrainerIsGone may be called from any thread, and the rest from one. The
// listener runs on a thread that the call owns.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "client/rpc/channel.h"
#include "proto/rpc/daemon.pb.h"

namespace tensortap {

class AttachCall {
 public:
  struct Listener {
    // This is called for each event after `accepted`.
    std::function<void(const v1::AttachEvent& event, AttachCall& call)> on_event;
    // This is called at most once, after acceptance, if the daemon ends the call before
    // SayTrainerIsGone, or dies. `finished` tells whether the daemon wrote its last files first.
    std::function<void(bool finished)> on_lost;
  };

  // Starts the call without waiting for the daemon.
  static std::unique_ptr<AttachCall> Start(Channel channel, v1::AttachRequest::Open request,
                                           Listener listener);

  AttachCall() = default;
  AttachCall(const AttachCall&) = delete;
  AttachCall& operator=(const AttachCall&) = delete;
  virtual ~AttachCall() = default;

  // The errors are those of daemon.proto, and DeadlineExceeded.
  virtual absl::Status AwaitAccepted(std::chrono::steady_clock::time_point deadline) = 0;

  // The result is valid once the daemon has accepted.
  [[nodiscard]] virtual bool is_daemon_private() const = 0;

  // Waits while the daemon isn't reading. Returns false once the requests have ended.
  virtual bool Send(const v1::AttachRequest& request) = 0;

  // Asks the daemon for the last files.
  virtual void SayTrainerIsGone() = 0;

  // Returns whether the call has ended within `timeout`, with all its events passed to the
  // listener.
  virtual bool AwaitEnd(std::chrono::milliseconds timeout) = 0;
};

}  // namespace tensortap
