#include "daemon/service/rpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/base/user_text.h"
#include "daemon/service/job_control.h"
#include "daemon/service/log.h"
#include "proto/abi/ring_layout.h"
#include "proto/rpc/daemon.grpc.pb.h"

namespace tensortap {
namespace {

using AttachStream = grpc::ServerReaderWriter<v1::AttachEvent, v1::AttachRequest>;

constexpr std::chrono::seconds kShutdownGrace(1);
constexpr std::chrono::milliseconds kTailPoll(100);
constexpr int kSpareThreads = 8;
// Pings let the daemon drop a link whose machine has vanished.
constexpr int kKeepAliveMilliseconds = 30'000;
// A status travels escaped in a header, and gRPC drops headers over 8 KiB.
constexpr std::size_t kMaxErrorBytes = 2000;

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          Abbreviated(status.message(), kMaxErrorBytes)};
}

template <typename Reply>
grpc::Status Answer(absl::StatusOr<Reply> result, Reply& reply) {
  if (!result.ok()) return ToGrpc(result.status());
  reply = *std::move(result);
  return grpc::Status::OK;
}

// Goes on taking events after the link has died, which is harmless.
void SendEvents(Attachment& attachment, bool is_private, AttachStream& stream) {
  v1::AttachEvent bracket;
  bracket.mutable_accepted()->set_is_private(is_private);
  stream.Write(bracket);
  while (const auto event = attachment.outbox().Take()) stream.Write(*event);
  *bracket.mutable_finished()->mutable_last_status() = attachment.Describe(0);
  stream.Write(bracket);
}

Right RightOf(const grpc::ServerContext& call, const AccessPolicy& policy) {
  std::vector<std::string> names;
  if (const auto peer = call.auth_context();
      peer != nullptr && !peer->FindPropertyValues("x509_pem_cert").empty()) {
    const grpc::string_ref certificate = peer->FindPropertyValues("x509_pem_cert").front();
    if (IsRevoked({certificate.data(), certificate.size()}, policy.revocations))
      return Right::kNone;
    names.emplace_back();
    for (const char* property : {"x509_common_name", "peer_dns"}) {
      for (const grpc::string_ref& name : peer->FindPropertyValues(property)) {
        names.emplace_back(name.data(), name.size());
      }
    }
  }
  const auto header = call.client_metadata().find("authorization");
  return policy.RightOf(header == call.client_metadata().end()
                            ? ""
                            : std::string_view(header->second.data(), header->second.size()),
                        names);
}

// Each call has a thread of its own, so it may block.
class DaemonService final : public v1::Daemon::Service {
 public:
  // `policy` is null for the Unix socket.
  DaemonService(RpcContext context, const AccessPolicy* policy)
      : context_(std::move(context)), policy_(policy) {}

  grpc::Status Attach(grpc::ServerContext* call, AttachStream* stream) override {
    const Right needed = context_.has_spool ? Right::kRead : Right::kControl;
    if (const absl::Status allowed = Allow(*call, needed); !allowed.ok()) return ToGrpc(allowed);
    v1::AttachRequest request;
    if (!stream->Read(&request) || !request.has_open()) {
      return {grpc::FAILED_PRECONDITION, "The Attach stream must begin with an Open request."};
    }
    const absl::Status status = Serve(request.open(), *stream);
    if (const std::int64_t pid = request.open().trainer().pid(); !status.ok()) {
      LogWarning("refused", absl::StrCat("Refused process ", pid, ": ", status.message()),
                 {{"pid", pid}});
    }
    return ToGrpc(status);
  }

  grpc::Status Status(grpc::ServerContext* call, const v1::StatusRequest* request,
                      v1::StatusReply* reply) override {
    const absl::Status allowed = Allow(*call, Right::kRead);
    if (allowed.ok()) *reply = context_.registry.Describe(request->history());
    if (policy_ == nullptr) reply->set_page_url(context_.registry.page_url());
    return ToGrpc(allowed);
  }

  grpc::Status Tail(grpc::ServerContext* call, const v1::TailRequest* request,
                    grpc::ServerWriter<v1::TailEvent>* stream) override {
    if (const absl::Status allowed = Allow(*call, Right::kRead); !allowed.ok()) {
      return ToGrpc(allowed);
    }
    RecordFeed::Reader reader(context_.feed, *request);
    bool is_read = stream->Write({});
    for (bool is_last = false; is_read && !is_last && !call->IsCancelled();) {
      is_last = is_closing_;
      const v1::TailEvent event = reader.Take(is_last ? std::chrono::milliseconds(0) : kTailPoll);
      if (!event.records().empty()) is_read = stream->Write(event);
    }
    return grpc::Status::OK;
  }

  grpc::Status Arm(grpc::ServerContext* call, const v1::ArmRequest* request,
                   v1::SwitchReply* reply) override {
    absl::Status allowed = Allow(*call, Right::kControl);
    if (request->change().has_dump_path() || request->change().has_replacement()) {
      allowed.Update(AllowToChoosePath());
    }
    return allowed.ok() ? Answer(ArmJob(context_.registry, *request), *reply) : ToGrpc(allowed);
  }

  grpc::Status Decide(grpc::ServerContext* call, const v1::DecideRequest* request,
                      v1::SwitchReply* reply) override {
    const absl::Status allowed = Allow(*call, Right::kControl);
    return allowed.ok() ? Answer(DecideJob(context_.registry, *request), *reply) : ToGrpc(allowed);
  }

  grpc::Status WriteFlight(grpc::ServerContext* call, const v1::WriteFlightRequest* request,
                           v1::WriteFlightReply* reply) override {
    const absl::Status allowed = Allow(*call, Right::kControl);
    return allowed.ok() ? Answer(context_.relay.Serve(*request), *reply) : ToGrpc(allowed);
  }

  void EndTails() { is_closing_ = true; }

 private:
  absl::Status Allow(const grpc::ServerContext& call, Right needed) const {
    const Right right = policy_ == nullptr ? Right::kControl : RightOf(call, *policy_);
    if (right >= needed) return absl::OkStatus();
    const std::string peer = call.peer();
    LogWarning("denied", absl::StrCat("Denied a call from ", peer, "."), {{"peer", peer}});
    if (right == Right::kNone) {
      return absl::UnauthenticatedError(
          "The daemon requires a token or a client certificate that it knows. Give --token-file, "
          "or "
          "--client-cert and --client-key.");
    }
    return absl::PermissionDeniedError(
        "You may read, but not control jobs. To control them, use the token in the daemon's "
        "--token-file, a certificate listed in its --control-name, or its Unix socket.");
  }

  absl::Status AllowToChoosePath() const {
    if (policy_ == nullptr || context_.has_allowed_roots) return absl::OkStatus();
    return absl::PermissionDeniedError(
        "Over the network, a dump path may be chosen only within the daemon's allowed roots, and "
        "it has none. Start it with --allow-root DIR.");
  }

  absl::StatusOr<OfferedRing> FindRing(const v1::AttachRequest::Open& request) const {
    if (request.ring_abi_version() != kRingAbiVersion) {
      return absl::FailedPreconditionError(absl::StrCat(
          "The ring's ABI version is ", request.ring_abi_version(), " and the daemon's is ",
          kRingAbiVersion, ". Run the trainer and tensortapd from the same tensortap release."));
    }
    if (request.has_streamed_capacity()) return OfferedRing();
    OfferedRing offer =
        policy_ == nullptr ? context_.handover.Claim(request.ring_token()) : OfferedRing();
    if (offer.ring.valid()) return offer;
    return absl::FailedPreconditionError("No ring was handed over for that token.");
  }

  absl::Status Serve(const v1::AttachRequest::Open& request, AttachStream& stream) const {
    // With a spool, the trainer's path is not used.
    if (absl::Status allowed = AllowToChoosePath(); !allowed.ok() && !context_.has_spool) {
      return allowed;
    }
    absl::StatusOr<OfferedRing> ring = FindRing(request);
    if (!ring.ok()) return ring.status();
    const auto attachment = std::make_shared<Attachment>(
        request, std::bind_front(&FlightRelay::Broadcast, &context_.relay));
    if (absl::Status added = context_.registry.Add(attachment); !added.ok()) return added;
    const absl::Cleanup leave = [&] { context_.registry.Remove(attachment); };
    absl::Status status = attachment->Attach(context_.factory, *std::move(ring));
    if (!status.ok()) return status;

    const std::jthread sender([&] { SendEvents(*attachment, context_.is_private, stream); });
    for (v1::AttachRequest later; status.ok() && stream.Read(&later);) {
      if (later.has_change() && context_.has_spool) {
        attachment->AnswerChange(later.change(),
                                 absl::PermissionDeniedError(
                                     "A daemon with a --spool keeps each trainer's first config."));
      } else {
        status = attachment->Take(later);
      }
    }
    attachment->Finish();
    return status;
  }

  const RpcContext context_;
  const AccessPolicy* const policy_;
  std::atomic<bool> is_closing_ = false;
};

std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const AccessPolicy& policy) {
  if (!policy.has_tls()) return grpc::InsecureServerCredentials();
  // A certificate is never demanded in the handshake, so that a client without one is told why.
  grpc::SslServerCredentialsOptions options(policy.client_authorities.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = policy.client_authorities;
  options.pem_key_cert_pairs.push_back(
      {.private_key = policy.tls.key, .cert_chain = policy.tls.certificates});
  return grpc::SslServerCredentials(options);
}

class GrpcServer final : public RpcServer {
 public:
  GrpcServer(const RpcContext& context, const AccessPolicy* policy) : service_(context, policy) {
    static std::once_flag once;
    std::call_once(once, [] {
      grpc::EnableDefaultHealthCheckService(true);
      grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    });
  }

  ~GrpcServer() override {
    service_.EndTails();
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  }

  bool Start(grpc::ServerBuilder& builder) {
    // Threads are kept between calls, so that a busy daemon needn't make one to answer.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, kSpareThreads);
    server_ = builder.RegisterService(&service_).BuildAndStart();
    if (server_ == nullptr) return false;
    server_->GetHealthCheckService()->SetServingStatus(v1::Daemon::service_full_name(), true);
    return true;
  }

  void Adopt(UniqueFd connection) override {
    grpc::AddInsecureChannelFromFd(server_.get(), connection.Release());
  }

  void BeginDraining() override { server_->GetHealthCheckService()->Shutdown(); }

 private:
  DaemonService service_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

std::unique_ptr<RpcServer> RpcServer::StartLocal(const RpcContext& context) {
  auto server = std::make_unique<GrpcServer>(context, nullptr);
  grpc::ServerBuilder builder;
  server->Start(builder);
  return server;
}

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::StartOnNetwork(const RpcContext& context,
                                                                     const AccessPolicy& policy,
                                                                     Address& address) {
  auto server = std::make_unique<GrpcServer>(context, &policy);
  grpc::ServerBuilder builder;
  // Otherwise a second daemon would bind the same port, and take half the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepAliveMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kKeepAliveMilliseconds / 3);
  const std::string wanted = address.ToString();
  builder.AddListeningPort(wanted, CredentialsFor(policy), &address.port);
  if (server->Start(builder) && address.port > 0) return server;
  return absl::UnavailableError(absl::StrCat(
      "Can't listen at ", wanted,
      ": the port is taken, or the address is not this machine's. Choose another --listen."));
}

}  // namespace tensortap
