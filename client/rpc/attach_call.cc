#include "client/rpc/attach_call.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "proto/rpc/daemon.grpc.pb.h"

namespace tensortap {
namespace {

class GrpcAttachCall final : public AttachCall {
 public:
  GrpcAttachCall(Channel channel, v1::AttachRequest::Open request, Listener listener)
      : channel_(std::move(channel)),
        listener_(std::move(listener)),
        thread_([this, open = std::move(request)] { Run(open); }) {}

  ~GrpcAttachCall() override {
    cancelled_ = true;
    context_.TryCancel();
    thread_.join();
  }

  absl::Status AwaitAccepted(std::chrono::steady_clock::time_point deadline) override {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, deadline, [this] { return accepted_ || end_.has_value(); });
    if (accepted_) return absl::OkStatus();
    if (!end_) return absl::DeadlineExceededError("The daemon didn't answer.");
    return end_->ok() ? absl::UnavailableError("The daemon hung up.") : *end_;
  }

  [[nodiscard]] bool is_daemon_private() const override { return is_daemon_private_; }

  bool Send(const v1::AttachRequest& request) override {
    const std::lock_guard lock(writing_);
    return requests_open_ && stream_->Write(request);
  }

  void SayTrainerIsGone() override { EndRequests(); }

  bool AwaitEnd(std::chrono::milliseconds timeout) override {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, timeout, [this] { return end_.has_value(); });
  }

 private:
  void Run(const v1::AttachRequest::Open& open) {
    channel_.Authorize(context_);
    stream_ = v1::Daemon::NewStub(channel_.connection)->Attach(&context_);
    v1::AttachRequest request;
    *request.mutable_open() = open;
    stream_->Write(request);  // A failure shows in Finish.
    const bool finished = ReadEvents();

    const bool unasked = EndRequests();
    if (accepted_ && !cancelled_ && (unasked || !finished)) listener_.on_lost(finished);
    // The daemon may hold the call for as long as a slow disk takes to sync.
    if (finished) context_.TryCancel();
    const absl::Status status = FromGrpc(stream_->Finish());

    const std::lock_guard lock(mutex_);
    end_ = status;
    changed_.notify_all();
  }

  // Returns whether the last event was `finished`.
  bool ReadEvents() {
    v1::AttachEvent event;
    while (stream_->Read(&event)) {
      if (event.has_accepted()) {
        const std::scoped_lock locks(writing_, mutex_);
        is_daemon_private_ = event.accepted().is_private();
        accepted_ = requests_open_ = true;
        changed_.notify_all();
        continue;
      }
      listener_.on_event(event, *this);
      if (event.has_finished()) return true;
    }
    return false;
  }

  // Closes the stream of requests, and returns whether it was open.
  bool EndRequests() {
    const std::lock_guard lock(writing_);
    if (!std::exchange(requests_open_, false)) return false;
    stream_->WritesDone();
    return true;
  }

  const Channel channel_;
  const Listener listener_;
  grpc::ClientContext context_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> is_daemon_private_ = false;
  // Only the call's thread uses the stream, except that others may write while the requests are
  // open.
  std::unique_ptr<grpc::ClientReaderWriter<v1::AttachRequest, v1::AttachEvent>> stream_;

  std::mutex writing_;
  bool requests_open_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool accepted_ = false;
  std::optional<absl::Status> end_;

  std::thread thread_;  // The thread is declared last, since it uses the other members.
};

}  // namespace

std::unique_ptr<AttachCall> AttachCall::Start(Channel channel, v1::AttachRequest::Open request,
                                              Listener listener) {
  return std::make_unique<GrpcAttachCall>(std::move(channel), std::move(request),
                                          std::move(listener));
}

}  // namespace tensortap
