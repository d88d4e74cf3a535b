#include "daemon/service/rpc_server.h"

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "daemon/service/log.h"
#include "proto/config/user_text.h"
#include "proto/rpc/daemon.grpc.pb.h"

namespace tensortap {
namespace {

using AttachStream = grpc::ServerReaderWriter<v1::AttachEvent, v1::AttachRequest>;

constexpr std::chrono::seconds kFarewellTime(1);
// A status travels escaped in a header, and gRPC drops headers over 8 KiB.
constexpr std::size_t kMaxErrorBytes = 2000;

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          Abbreviated(status.message(), kMaxErrorBytes)};
}

// Goes on taking notices after the link has died, which is harmless.
void SendEvents(Attachment& attachment, AttachStream& stream) {
  v1::AttachEvent event;
  event.mutable_accepted();
  stream.Write(event);
  while (const std::optional<std::string> notice = attachment.NextNotice()) {
    event.set_notice(*notice);
    stream.Write(event);
  }
  event.mutable_finished();
  stream.Write(event);
}

// Each call has a thread of its own, so it may block.
class DaemonService final : public v1::Daemon::Service {
 public:
  DaemonService(v1::StatusReply identity, ProducerFactory factory, RingDesk& desk, Roster& roster)
      : identity_(std::move(identity)),
        factory_(std::move(factory)),
        desk_(desk),
        roster_(roster) {}

  grpc::Status Attach(grpc::ServerContext* /*context*/, AttachStream* stream) override {
    v1::AttachRequest request;
    if (!stream->Read(&request)) return {grpc::FAILED_PRECONDITION, "No request came."};
    const absl::Status status = Serve(request, *stream);
    if (!status.ok()) {
      LogWarning(absl::StrCat("Refused process ", request.trainer().pid(), ": ", status.message()));
    }
    return ToGrpc(status);
  }

  grpc::Status Status(grpc::ServerContext* /*context*/, const v1::StatusRequest* /*request*/,
                      v1::StatusReply* reply) override {
    *reply = identity_;
    const auto uptime = std::chrono::steady_clock::now() - started_;
    reply->set_uptime_seconds(std::chrono::duration_cast<std::chrono::seconds>(uptime).count());
    for (v1::ProcessStatus& process : roster_.Describe())
      *reply->add_processes() = std::move(process);
    return grpc::Status::OK;
  }

 private:
  absl::Status Serve(const v1::AttachRequest& request, AttachStream& stream) {
    UniqueFd ring = desk_.Claim(request.ring_token());
    if (!ring.valid())
      return absl::FailedPreconditionError("No ring was handed over for that token.");
    const auto attachment = std::make_shared<Attachment>(request);
    if (absl::Status added = roster_.Add(attachment); !added.ok()) return added;
    const absl::Cleanup leave = [&] { roster_.Remove(attachment); };
    if (absl::Status attached = attachment->Attach(factory_, std::move(ring)); !attached.ok()) {
      return attached;
    }

    const std::jthread sender([&] { SendEvents(*attachment, stream); });
    for (v1::AttachRequest later; stream.Read(&later);) {
      // Only the end of the requests means anything.
    }
    attachment->Finish();
    return absl::OkStatus();
  }

  const v1::StatusReply identity_;
  const ProducerFactory factory_;
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  RingDesk& desk_;
  Roster& roster_;
};

class GrpcServer final : public RpcServer {
 public:
  GrpcServer(v1::StatusReply identity, ProducerFactory factory, RingDesk& desk, Roster& roster)
      : service_(std::move(identity), std::move(factory), desk, roster),
        server_(grpc::ServerBuilder().RegisterService(&service_).BuildAndStart()) {}

  ~GrpcServer() override { server_->Shutdown(std::chrono::system_clock::now() + kFarewellTime); }

  void Adopt(UniqueFd connection) override {
    grpc::AddInsecureChannelFromFd(server_.get(), connection.Release());
  }

 private:
  DaemonService service_;
  const std::unique_ptr<grpc::Server> server_;
};

}  // namespace

std::unique_ptr<RpcServer> RpcServer::Start(v1::StatusReply identity, ProducerFactory factory,
                                            RingDesk& desk, Roster& roster) {
  return std::make_unique<GrpcServer>(std::move(identity), std::move(factory), desk, roster);
}

}  // namespace tensortap
