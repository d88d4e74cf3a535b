#include "daemon/service/socket_claim.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/net/unix_socket.h"

namespace tensortap {
namespace {

constexpr std::chrono::milliseconds kPollInterval(2);

absl::Status Taken(const SocketPaths& paths) {
  return absl::AlreadyExistsError(
      absl::StrCat("Another daemon serves ", paths.rpc(),
                   ". See it with `tensortap status`, or choose another --socket."));
}

// The lock's file is never removed, because two daemons could then lock two different files of one
// name.
absl::StatusOr<UniqueFd> Lock(const SocketPaths& paths, std::chrono::milliseconds timeout) {
  absl::StatusOr<UniqueFd> lock = OpenPrivateFile(paths.daemon_lock());
  if (!lock.ok()) return lock;
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (flock(lock->get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) {
      return absl::ErrnoToStatus(
          errno, absl::StrCat("Put the socket on a local disk. Can't lock ", paths.daemon_lock()));
    }
    if (ConnectTo(paths.rpc()).ok() || std::chrono::steady_clock::now() > deadline) {
      return Taken(paths);
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  // A cleaner of /tmp may have removed a running daemon's lock.
  if (!absl::IsNotFound(ConnectTo(paths.rpc()).status())) return Taken(paths);
  return lock;
}

absl::Status Listen(const std::string& path, UniqueFd& listener) {
  if (struct stat info{}; lstat(path.c_str(), &info) == 0 && S_ISSOCK(info.st_mode)) {
    unlink(path.c_str());
  }
  absl::StatusOr<UniqueFd> listening = ListenAt(path);
  if (!listening.ok()) return listening.status();
  listener = *std::move(listening);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<SocketClaim>> SocketClaim::Take(const SocketPaths& paths,
                                                               std::chrono::milliseconds timeout) {
  if (absl::Status status = paths.CreateDirectory(); !status.ok()) return status;
  absl::StatusOr<UniqueFd> lock = Lock(paths, timeout);
  if (!lock.ok()) return lock.status();
  auto claim = std::make_unique<SocketClaim>(paths, *std::move(lock));
  // Links connect to the ring's socket first, so it is opened last.
  absl::Status status = Listen(paths.rpc(), claim->rpc_listener_);
  if (status.ok()) status = Listen(paths.ring(), claim->ring_listener_);
  if (!status.ok()) return status;
  return claim;
}

SocketClaim::SocketClaim(SocketPaths paths, UniqueFd lock)
    : paths_(std::move(paths)), lock_(std::move(lock)) {}

SocketClaim::~SocketClaim() {
  if (rpc_listener_.valid()) unlink(paths_.rpc().c_str());
  if (ring_listener_.valid()) unlink(paths_.ring().c_str());
}

}  // namespace tensortap
