#include "common/net/unix_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace tensortap {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr mode_t kOwnerOnly = S_IRUSR | S_IWUSR;
constexpr int kBacklog = 4096;

// Calls `bind` or `connect`, and returns 0 or the error. An address holds only 107 bytes, so a
// longer path goes through a descriptor of its directory.
int CallWithAddress(int (*call)(int, const sockaddr*, socklen_t), int fd, std::string path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  UniqueFd directory;
  if (path.size() >= sizeof(address.sun_path)) {
    const std::size_t slash = path.rfind('/');
    if (slash == std::string::npos) return ENAMETOOLONG;
    directory.Reset(open(path.substr(0, slash).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!directory.valid()) return errno;
    path = absl::StrCat("/proc/self/fd/", directory.get(), path.substr(slash));
    if (path.size() >= sizeof(address.sun_path)) return ENAMETOOLONG;
  }
  path.copy(address.sun_path, path.size());
  return call(fd, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0 ? 0 : errno;
}

absl::StatusOr<UniqueFd> IfSameUser(UniqueFd connection) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return absl::ErrnoToStatus(errno, "Can't identify the socket's peer");
  }
  if (peer.uid != geteuid()) {
    return absl::PermissionDeniedError(absl::StrFormat(
        "The socket's other end is run by user %d, not %d. Run the daemon and its clients as one "
        "user, or give each user a socket.",
        peer.uid, geteuid()));
  }
  return connection;
}

}  // namespace

absl::StatusOr<UniqueFd> ListenAt(const std::string& path) {
  UniqueFd listener(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0));
  // Linux gives the file the socket's mode, so it is never open to others.
  if (!listener.valid() || fchmod(listener.get(), kOwnerOnly) != 0) {
    return absl::ErrnoToStatus(errno, "Can't make a socket");
  }
  int error = CallWithAddress(bind, listener.get(), path);
  if (error == 0 && listen(listener.get(), kBacklog) != 0) error = errno;
  if (error != 0) return absl::ErrnoToStatus(error, absl::StrCat("Can't listen at ", path));
  return listener;
}

absl::StatusOr<UniqueFd> ConnectTo(const std::string& path) {
  UniqueFd connection(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0));
  if (!connection.valid()) return absl::ErrnoToStatus(errno, "Can't make a socket");
  const int error = CallWithAddress(connect, connection.get(), path);
  if (error == ENOENT || error == ECONNREFUSED) {
    return absl::NotFoundError(absl::StrCat("No daemon is running at ", path, "."));
  }
  if (error != 0) return absl::ErrnoToStatus(error, absl::StrCat("Can't connect to ", path));
  return IfSameUser(std::move(connection));
}

absl::StatusOr<UniqueFd> AcceptFrom(int listener) {
  UniqueFd connection(accept4(listener, nullptr, nullptr, kSocketFlags));
  if (!connection.valid()) return absl::ErrnoToStatus(errno, "Can't accept a connection");
  return IfSameUser(std::move(connection));
}

absl::StatusOr<UniqueFd> OpenPrivateFile(const std::string& path) {
  constexpr int kFlags = O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
  UniqueFd file(open(path.c_str(), kFlags, kOwnerOnly));
  if (!file.valid()) return absl::ErrnoToStatus(errno, absl::StrCat("Can't open ", path));
  return file;
}

}  // namespace tensortap
