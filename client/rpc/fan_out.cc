#include "client/rpc/fan_out.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <utility>

#include "absl/strings/str_format.h"
#include "proto/rpc/daemon.grpc.pb.h"

namespace tensortap {
namespace {

using Clock = std::chrono::system_clock;
using Stub = v1::Daemon::Stub;

absl::Status NoAnswer(std::chrono::milliseconds timeout) {
  return absl::DeadlineExceededError(absl::StrFormat(
      "The daemon didn't answer within %g s.", std::chrono::duration<double>(timeout).count()));
}

template <typename Reply, typename Request, typename Start>
Replies<Reply> FanOut(Channels channels, const Request& request, std::chrono::milliseconds timeout,
                      Start start) {
  struct Call {
    grpc::ClientContext context;
    std::unique_ptr<grpc::ClientAsyncResponseReader<Reply>> reader;
    Reply reply;
    grpc::Status status;
  };
  grpc::CompletionQueue queue;
  std::deque<Call> calls(channels.size());
  const Clock::time_point deadline = Clock::now() + timeout;
  for (std::size_t index = 0; index < channels.size(); ++index) {
    if (!channels[index].ok()) continue;
    Call& call = calls[index];
    channels[index]->Authorize(call.context);
    call.context.set_deadline(deadline);
    Stub stub(channels[index]->connection);
    call.reader = (stub.*start)(&call.context, request, &queue);
    call.reader->Finish(&call.reply, &call.status, &call);
  }
  queue.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
  }

  Replies<Reply> replies;
  for (std::size_t index = 0; index < channels.size(); ++index) {
    Call& call = calls[index];
    if (!channels[index].ok()) {
      replies.emplace_back(channels[index].status());
    } else if (call.status.error_code() == grpc::DEADLINE_EXCEEDED) {
      replies.emplace_back(NoAnswer(timeout));
    } else if (!call.status.ok()) {
      replies.emplace_back(FromGrpc(call.status));
    } else {
      replies.emplace_back(std::move(call.reply));
    }
  }
  return replies;
}

struct TailCall {
  enum class Phase : std::uint8_t { kStarting, kReading, kFinishing };

  // Starts the call's next operation after one has finished. Returns false once the call has ended.
  bool Advance(bool ok) {
    if (phase == Phase::kFinishing) return false;
    phase = ok ? Phase::kReading : Phase::kFinishing;
    if (ok) {
      reader->Read(&event, this);
    } else {
      reader->Finish(&status, this);
    }
    return true;
  }

  std::size_t index = 0;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncReader<v1::TailEvent>> reader;
  Phase phase = Phase::kStarting;
  bool has_answered = false;
  v1::TailEvent event;
  grpc::Status status;
};

void Cancel(std::deque<TailCall>& calls, bool only_silent) {
  for (TailCall& call : calls) {
    if (!only_silent || !call.has_answered) call.context.TryCancel();
  }
}

}  // namespace

Replies<v1::StatusReply> AskAll(Channels channels, const v1::StatusRequest& request,
                                std::chrono::milliseconds timeout) {
  return FanOut<v1::StatusReply>(channels, request, timeout, &Stub::AsyncStatus);
}

Replies<v1::SwitchReply> AskAll(Channels channels, const v1::ArmRequest& request,
                                std::chrono::milliseconds timeout) {
  return FanOut<v1::SwitchReply>(channels, request, timeout, &Stub::AsyncArm);
}

Replies<v1::SwitchReply> AskAll(Channels channels, const v1::DecideRequest& request,
                                std::chrono::milliseconds timeout) {
  return FanOut<v1::SwitchReply>(channels, request, timeout, &Stub::AsyncDecide);
}

Replies<v1::WriteFlightReply> AskAll(Channels channels, const v1::WriteFlightRequest& request,
                                     std::chrono::milliseconds timeout) {
  return FanOut<v1::WriteFlightReply>(channels, request, timeout, &Stub::AsyncWriteFlight);
}

void TailAll(Channels channels, const v1::TailRequest& request, std::chrono::milliseconds timeout,
             const TailListener& listener) {
  grpc::CompletionQueue queue;
  std::deque<TailCall> calls;
  for (std::size_t index = 0; index < channels.size(); ++index) {
    if (!channels[index].ok()) {
      listener.on_end(index, channels[index].status());
      continue;
    }
    TailCall& call = calls.emplace_back();
    call.index = index;
    channels[index]->Authorize(call.context);
    call.reader =
        Stub(channels[index]->connection).AsyncTail(&call.context, request, &queue, &call);
  }

  Clock::time_point deadline = Clock::now() + timeout;
  bool is_wanted = true;
  for (std::size_t running = calls.size(); running > 0;) {
    void* tag = nullptr;
    bool ok = false;
    if (queue.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::TIMEOUT) {
      Cancel(calls, /*only_silent=*/true);
      deadline = Clock::time_point::max();
      continue;
    }
    TailCall& call = *static_cast<TailCall*>(tag);
    if (ok && call.phase == TailCall::Phase::kReading && is_wanted) {
      call.has_answered = true;
      is_wanted = listener.on_event(call.index, call.event);
      if (!is_wanted) Cancel(calls, /*only_silent=*/false);
    }
    if (call.Advance(ok)) continue;
    --running;
    const bool timed_out = !call.has_answered && call.status.error_code() == grpc::CANCELLED;
    if (is_wanted)
      listener.on_end(call.index, timed_out ? NoAnswer(timeout) : FromGrpc(call.status));
  }
}

}  // namespace tensortap
