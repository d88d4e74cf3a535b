#include "client/rpc/daemon_client.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/support/channel_arguments.h>

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "proto/rpc/daemon.grpc.pb.h"

namespace tensortap {
namespace {

constexpr int kMaxReplyBytes = 256 << 20;

std::unique_ptr<v1::Daemon::Stub> StubOver(UniqueFd connection) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxReplyBytes);
  return v1::Daemon::NewStub(
      grpc::CreateCustomInsecureChannelFromFd("tensortapd", connection.Release(), arguments));
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

class GrpcAttachCall final : public AttachCall {
 public:
  GrpcAttachCall(UniqueFd connection, v1::AttachRequest request, Listener listener)
      : stub_(StubOver(std::move(connection))),
        request_(std::move(request)),
        listener_(std::move(listener)),
        thread_([this] { Run(); }) {}

  ~GrpcAttachCall() override {
    {
      const std::lock_guard lock(mutex_);
      cancelled_ = true;
    }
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

  void SayTrainerIsGone() override {
    const std::lock_guard lock(mutex_);
    if (std::exchange(requests_open_, false)) stream_->WritesDone();
  }

  bool AwaitEnd(std::chrono::milliseconds timeout) override {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, timeout, [this] { return end_.has_value(); });
  }

 private:
  void Run() {
    stream_ = stub_->Attach(&context_);
    stream_->Write(request_);  // A failure shows in Finish.
    const bool finished = ReadEvents();

    std::unique_lock lock(mutex_);
    const bool unasked = std::exchange(requests_open_, false);
    const bool lost = accepted_ && !cancelled_ && (unasked || !finished);
    lock.unlock();
    if (lost) listener_.on_lost(finished);
    if (unasked) stream_->WritesDone();
    const absl::Status status = FromGrpc(stream_->Finish());

    lock.lock();
    end_ = status;
    changed_.notify_all();
  }

  // Returns whether the last was `finished`.
  bool ReadEvents() {
    v1::AttachEvent event;
    while (stream_->Read(&event)) {
      if (event.has_finished()) return true;
      if (event.has_notice()) listener_.on_notice(event.notice());
      if (event.has_accepted()) {
        const std::lock_guard lock(mutex_);
        accepted_ = requests_open_ = true;
        changed_.notify_all();
      }
    }
    return false;
  }

  const std::unique_ptr<v1::Daemon::Stub> stub_;
  const v1::AttachRequest request_;
  const Listener listener_;
  grpc::ClientContext context_;
  // The thread's own, except that whoever clears `requests_open_` may end the requests.
  std::unique_ptr<grpc::ClientReaderWriter<v1::AttachRequest, v1::AttachEvent>> stream_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool accepted_ = false;
  bool requests_open_ = false;
  bool cancelled_ = false;
  std::optional<absl::Status> end_;

  std::thread thread_;  // Last, since it uses the rest.
};

}  // namespace

absl::StatusOr<v1::StatusReply> QueryStatus(UniqueFd connection,
                                            std::chrono::milliseconds timeout) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + timeout);
  v1::StatusReply reply;
  const grpc::Status status = StubOver(std::move(connection))->Status(&context, {}, &reply);
  if (!status.ok()) return FromGrpc(status);
  return reply;
}

std::unique_ptr<AttachCall> AttachCall::Start(UniqueFd connection, v1::AttachRequest request,
                                              Listener listener) {
  return std::make_unique<GrpcAttachCall>(std::move(connection), std::move(request),
                                          std::move(listener));
}

}  // namespace tensortap
