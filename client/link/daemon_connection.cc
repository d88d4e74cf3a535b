#include "client/link/daemon_connection.h"

#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "client/link/private_daemon.h"
#include "common/net/unix_socket.h"

namespace tensortap {
namespace {

// Links that only wait look less often, to leave the processor to the daemon.
constexpr std::chrono::milliseconds kStarterPollInterval(1);
constexpr std::chrono::milliseconds kWaiterPollInterval(5);
// A daemon of ours exits early only by losing a race or being killed, which doesn't keep happening.
constexpr int kMaxStarts = 10;
// A daemon that is starting or exiting answers at only one of its sockets for a moment. If that
// lasts longer, as it does through a proxy or where only one socket is mounted, no descriptor can
// reach the daemon.
constexpr std::chrono::milliseconds kHalfOpenTimeout(500);

// Starts a daemon, unless another link is doing so.
class DaemonStarter {
 public:
  explicit DaemonStarter(const SocketPaths& paths) : paths_(paths) {}

  [[nodiscard]] bool has_lock() const { return has_lock_; }

  // Call this each time that no daemon was found.
  absl::Status Advance() {
    // After taking the lock, the caller looks for a daemon once more, since the lock's last holder
    // has probably started one.
    if (!has_lock_) return TryLock();
    if (daemon_ != nullptr) {
      const std::optional<absl::Status> exit = daemon_->PollExit();
      if (exit) daemon_.reset();
      return exit.value_or(absl::OkStatus());
    }
    if (++starts_ > kMaxStarts) {
      return absl::UnavailableError(
          absl::StrCat("tensortapd keeps exiting as it starts. See ", paths_.log(), "."));
    }
    absl::StatusOr<std::unique_ptr<PrivateDaemon>> started = PrivateDaemon::Start(paths_);
    if (!started.ok()) return started.status();
    daemon_ = *std::move(started);
    return absl::OkStatus();
  }

 private:
  absl::Status TryLock() {
    if (!lock_.valid()) {
      absl::StatusOr<UniqueFd> lock = OpenPrivateFile(paths_.starter_lock());
      if (!lock.ok()) return lock.status();
      lock_ = *std::move(lock);
    }
    has_lock_ = flock(lock_.get(), LOCK_EX | LOCK_NB) == 0;
    if (has_lock_ || errno == EWOULDBLOCK) return absl::OkStatus();
    return absl::ErrnoToStatus(
        errno, absl::StrCat("Put the socket on a local disk. Can't lock ", paths_.starter_lock()));
  }

  const SocketPaths& paths_;
  UniqueFd lock_;
  bool has_lock_ = false;
  int starts_ = 0;
  std::unique_ptr<PrivateDaemon> daemon_;
};

}  // namespace

absl::StatusOr<DaemonConnection> TryToConnect(const SocketPaths& paths, RingFiles files,
                                              Deadline deadline) {
  absl::StatusOr<UniqueFd> lease = ConnectTo(paths.ring());
  if (!lease.ok()) return lease.status();
  const absl::StatusOr<RingToken> token =
      OfferRing(lease->get(), files.ring, deadline, files.replay_log);
  if (!token.ok()) return token.status();
  absl::StatusOr<UniqueFd> rpc = ConnectTo(paths.rpc());
  if (!rpc.ok()) return rpc.status();
  return DaemonConnection{.lease = *std::move(lease), .rpc = *std::move(rpc), .token = *token};
}

absl::StatusOr<DaemonConnection> ConnectOrStartDaemon(const SocketPaths& paths, RingFiles files,
                                                      Deadline deadline) {
  if (absl::Status status = paths.CreateDirectory(); !status.ok()) return status;
  DaemonStarter starter(paths);
  Deadline half_open_since = Deadline::max();
  while (Deadline::clock::now() < deadline) {
    absl::StatusOr<DaemonConnection> connection = TryToConnect(paths, files, deadline);
    if (!absl::IsNotFound(connection.status()) && !absl::IsUnavailable(connection.status()))
      return connection;
    if (absl::StatusOr<UniqueFd> rpc = ConnectTo(paths.rpc()); rpc.ok()) {
      half_open_since = std::min(half_open_since, Deadline::clock::now());
      if (Deadline::clock::now() - half_open_since > kHalfOpenTimeout) {
        return DaemonConnection{.lease = {}, .rpc = *std::move(rpc), .token = std::nullopt};
      }
    } else if (half_open_since = Deadline::max(); absl::IsNotFound(connection.status())) {
      if (absl::Status status = starter.Advance(); !status.ok()) return status;
    }
    std::this_thread::sleep_for(starter.has_lock() ? kStarterPollInterval : kWaiterPollInterval);
  }
  return absl::DeadlineExceededError("No daemon accepted this process in time.");
}

}  // namespace tensortap
