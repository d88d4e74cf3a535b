// Makes one call to many daemons at once, on the caller's thread. Each result has the same index as
// its channel. A channel that is an error gives that error as its result.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/rpc/channel.h"
#include "proto/rpc/daemon.pb.h"

namespace tensortap {

using Channels = std::span<const absl::StatusOr<Channel>>;
template <typename Reply>
using Replies = std::vector<absl::StatusOr<Reply>>;

Replies<v1::StatusReply> AskAll(Channels channels, const v1::StatusRequest& request,
                                std::chrono::milliseconds timeout);
Replies<v1::SwitchReply> AskAll(Channels channels, const v1::ArmRequest& request,
                                std::chrono::milliseconds timeout);
Replies<v1::SwitchReply> AskAll(Channels channels, const v1::DecideRequest& request,
                                std::chrono::milliseconds timeout);
Replies<v1::WriteFlightReply> AskAll(Channels channels, const v1::WriteFlightRequest& request,
                                     std::chrono::milliseconds timeout);

struct TailListener {
  // Returning false ends all the calls.
  std::function<bool(std::size_t channel, const v1::TailEvent& event)> on_event;
  std::function<void(std::size_t channel, const absl::Status& why)> on_end;
};

// Returns when every call has ended. `timeout` limits the wait for each daemon's first event.
void TailAll(Channels channels, const v1::TailRequest& request, std::chrono::milliseconds timeout,
             const TailListener& listener);

}  // namespace tensortap
