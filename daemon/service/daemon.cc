#include "daemon/service/daemon.h"

#include <poll.h>
#include <unistd.h>

#include <cstddef>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "common/host/enclosure.h"
#include "common/host/folder_id.h"
#include "common/net/unix_socket.h"
#include "daemon/service/log.h"
#include "proto/version.h"

namespace tensortap {
namespace {

constexpr std::chrono::seconds kPredecessorWait(5);
// A private daemon with no link checks this often whether it may exit.
constexpr int kExitCheckMilliseconds = 20;
// The connection stays in the queue, so without a pause a lack of descriptors would spin the loop.
constexpr std::chrono::milliseconds kPauseAfterFailedAccept(100);

enum PollSlot : std::size_t { kStop, kRpcListener, kRingListener, kFirstLink };

v1::StatusReply Identity(const DaemonOptions& options) {
  v1::StatusReply identity;
  identity.set_version(kVersion);
  identity.set_pid(getpid());
  identity.set_is_private(options.is_private);
  identity.set_max_processes(options.max_processes);
  identity.set_host(ThisHostName());
  std::random_device entropy;
  identity.set_instance(std::uniform_int_distribution<std::uint64_t>(1)(entropy));
  return identity;
}

// Refuses a trainer whose dump this daemon would write to the wrong place, or might not live to
// finish.
absl::Status CheckSameEnvironment(const ProducerOptions& producer, const DaemonOptions& options) {
  const std::string& enclosure = producer.trainer.enclosure();
  if (enclosure == ThisEnclosure()) return absl::OkStatus();
  if (options.is_private && !enclosure.empty()) {
    return absl::OutOfRangeError("This is the private daemon of another container or batch job.");
  }
  return options.spool.empty()
             ? CheckSameFolder(producer.trainer.dump_folder(), producer.config.dump_path())
             : absl::OkStatus();
}

// Accepts a connection. The result is invalid if none is waiting, or if accepting failed.
UniqueFd NextConnection(const pollfd& listener) {
  if (listener.revents == 0) return {};
  absl::StatusOr<UniqueFd> connection = AcceptFrom(listener.fd);
  if (connection.ok()) return *std::move(connection);
  if (!absl::IsUnavailable(connection.status()))
    LogWarning("denied", connection.status().message());
  if (absl::IsResourceExhausted(connection.status())) {
    std::this_thread::sleep_for(kPauseAfterFailedAccept);
  }
  return {};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(const SocketPaths& paths,
                                                      DaemonOptions options) {
  absl::StatusOr<std::unique_ptr<SocketClaim>> claim = SocketClaim::Take(paths, kPredecessorWait);
  if (!claim.ok()) return claim.status();
  auto daemon = std::make_unique<Daemon>(*std::move(claim), std::move(options));
  if (std::optional<Address>& address = daemon->options_.listen) {
    absl::StatusOr<std::unique_ptr<RpcServer>> server =
        RpcServer::StartOnNetwork(daemon->Context(), daemon->options_.access, *address);
    if (!server.ok()) return server.status();
    daemon->network_server_ = *std::move(server);
  }
  return daemon;
}

Daemon::Daemon(std::unique_ptr<SocketClaim> claim, DaemonOptions options)
    : options_(std::move(options)),
      claim_(std::move(claim)),
      registry_(Identity(options_)),
      server_(RpcServer::StartLocal(Context())) {}

RpcContext Daemon::Context() {
  const auto attach = [this](ProducerOptions producer,
                             UniqueFd ring) -> absl::StatusOr<std::unique_ptr<Producer>> {
    if (absl::Status status = CheckSameEnvironment(producer, options_); !status.ok()) return status;
    producer.allowed_roots = options_.allowed_roots;
    producer.limits = producer.limits.Within(options_.limits);
    producer.feed = &feed_;
    if (!options_.spool.empty()) {
      producer.config.set_dump_path(options_.spool);
      producer.config.clear_bench_path();
    }
    return options_.attach_producer(std::move(producer), std::move(ring));
  };
  return {.factory = attach,
          .handover = handover_,
          .registry = registry_,
          .feed = feed_,
          .relay = relay_,
          .has_allowed_roots = options_.allowed_roots.is_restricted(),
          .has_spool = !options_.spool.empty(),
          .is_private = options_.is_private};
}

void Daemon::Run(int stop) {
  bool asked_to_stop = false;
  while (!asked_to_stop && !IsPrivateAndUnused()) asked_to_stop = !ServeOnce(stop);
  LogInfo("stopping", asked_to_stop ? "Stopping, as asked." : "Stopping, with no client left.");
  // The socket is released first, so that a new job starts a new daemon instead of waiting for
  // these files.
  claim_.reset();
  server_->BeginDraining();
  if (network_server_ != nullptr) network_server_->BeginDraining();
  for (const int link : handover_.Connections()) handover_.CloseConnection(link);
  registry_.FinishAll();
  server_.reset();
  network_server_.reset();
}

bool Daemon::ServeOnce(int stop) {
  std::vector<pollfd> watched;
  const auto watch = [&](int fd) { watched.push_back({.fd = fd, .events = POLLIN, .revents = 0}); };
  for (const int fd : {stop, claim_->rpc_listener(), claim_->ring_listener()}) watch(fd);
  for (const int fd : handover_.Connections()) watch(fd);
  const bool may_exit = options_.is_private && watched.size() == kFirstLink;
  if (poll(watched.data(), watched.size(), may_exit ? kExitCheckMilliseconds : -1) <= 0) {
    return true;
  }
  if (watched[kStop].revents != 0) return false;

  for (std::size_t slot = kFirstLink; slot < watched.size(); ++slot) {
    if (watched[slot].revents != 0) handover_.Serve(watched[slot].fd);
  }
  if (UniqueFd client = NextConnection(watched[kRpcListener]); client.valid()) {
    server_->Adopt(std::move(client));
  }
  if (UniqueFd link = NextConnection(watched[kRingListener]); link.valid()) {
    handover_.AddConnection(std::move(link));
    had_client_ = true;
  }
  return true;
}

bool Daemon::IsPrivateAndUnused() const {
  if (!options_.is_private || !handover_.Connections().empty() || !registry_.empty()) return false;
  return had_client_ || std::chrono::steady_clock::now() - started_ > options_.first_client_wait;
}

}  // namespace tensortap
