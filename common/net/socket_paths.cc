#include "common/net/socket_paths.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/base/user_path.h"
#include "common/net/unix_socket.h"

namespace tensortap {
namespace {

// The name must fit a socket's address along with a suffix such as ".ring" and the prefix
// /proc/self/fd/N/ that unix_socket.cc may add.
constexpr std::size_t kMaxFileNameBytes = 75;
// Beside appends a dot and the eight digits of an enclosure.
constexpr std::size_t kSuffixBytes = 9;

// In a rootless container every user is root. The id outside it keeps users who share /tmp apart,
// and lets a shell outside find the job.
std::uint64_t OuterUserId() {
  const std::uint64_t own = geteuid();
  std::ifstream map("/proc/self/uid_map");
  for (std::uint64_t inner = 0, outer = 0, count = 0; map >> inner >> outer >> count;) {
    if (own >= inner && own - inner < count) return outer + (own - inner);
  }
  return own;
}

std::string_view WithoutEnclosure(std::string_view path) {
  if (path.size() <= kSuffixBytes) return path;
  const std::string_view suffix = path.substr(path.size() - kSuffixBytes);
  const bool has_one =
      suffix.starts_with('.') && std::ranges::all_of(suffix.substr(1), absl::ascii_isxdigit);
  return has_one ? path.substr(0, path.size() - kSuffixBytes) : path;
}

// Returns the prefix that a socket shares with those beside it. It leaves room for the suffix.
std::string_view CommonPrefix(std::string_view path) {
  return WithoutEnclosure(path).substr(0, path.rfind('/') + 1 + kMaxFileNameBytes - kSuffixBytes);
}

bool IsRunningAt(const std::string& path) { return !absl::IsNotFound(ConnectTo(path).status()); }

}  // namespace

SocketPaths::SocketPaths(std::string rpc, bool is_default)
    : rpc_(std::move(rpc)), is_default_(is_default) {}

absl::StatusOr<SocketPaths> SocketPaths::Locate(std::string_view chosen,
                                                std::string_view default_root) {
  if (const char* variable = std::getenv(kSocketVariable); chosen.empty() && variable != nullptr) {
    chosen = variable;
  }
  if (chosen.empty()) {
    SocketPaths paths(absl::StrCat(default_root, "/tensortap-", OuterUserId(), "/daemon.sock"),
                      true);
    if (absl::Status status = paths.CheckDirectory(); !status.ok()) return status;
    return paths;
  }
  absl::StatusOr<std::string> path = ResolveUserPath(absl::StripPrefix(chosen, "unix:"));
  if (!path.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("The socket is ", chosen, ", but ", path.status().message()));
  }
  struct stat info{};
  if (stat(path->c_str(), &info) == 0 && !S_ISSOCK(info.st_mode)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s exists and is not a socket. Name a socket's file, such as /run/tensortap/daemon.sock.",
        *path));
  }
  if (path->size() - path->rfind('/') - 1 > kMaxFileNameBytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "The last part of the socket's path %s is over the limit of %d bytes. Shorten it.", *path,
        kMaxFileNameBytes));
  }
  return SocketPaths(*std::move(path), false);
}

absl::Status SocketPaths::CreateDirectory() const {
  for (std::size_t end = rpc_.find('/', 1); end != std::string::npos;
       end = rpc_.find('/', end + 1)) {
    const std::string directory = rpc_.substr(0, end);
    if (access(directory.c_str(), F_OK) == 0) continue;
    if (mkdir(directory.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      return absl::ErrnoToStatus(
          errno, absl::StrFormat("Set %s to a path in a writable folder. Can't create %s",
                                 kSocketVariable, directory));
    }
  }
  return CheckDirectory();
}

SocketPaths SocketPaths::Beside(std::string_view enclosure) const {
  return {absl::StrCat(CommonPrefix(rpc_), ".", enclosure), is_default_};
}

SocketPaths SocketPaths::Preferred(std::string_view enclosure) const {
  SocketPaths beside = Beside(enclosure);
  return ConnectTo(beside.rpc()).ok() ? beside : *this;
}

std::vector<std::string> SocketPaths::FindRunning() const {
  std::vector<std::string> sockets;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(Directory() + "/", error), end;
       !error && entry != end; entry.increment(error)) {
    const std::string& path = entry->path().native();
    const bool is_beside =
        WithoutEnclosure(path) != path && CommonPrefix(path) == CommonPrefix(rpc_);
    if (is_beside && ConnectTo(path).ok()) sockets.push_back(path);
  }
  std::ranges::sort(sockets);
  if (const std::string first(WithoutEnclosure(rpc_)); IsRunningAt(first)) {
    sockets.insert(sockets.begin(), first);
  }
  return sockets;
}

std::string SocketPaths::Directory() const { return rpc_.substr(0, rpc_.rfind('/')); }

// Another user could have made the default directory first, and could then replace the sockets.
absl::Status SocketPaths::CheckDirectory() const {
  struct stat info{};
  if (!is_default_ || lstat(Directory().c_str(), &info) != 0) return absl::OkStatus();
  std::string fault;
  if (!S_ISDIR(info.st_mode)) {
    fault = "is not a directory. Remove it";
  } else if (info.st_uid != geteuid()) {
    fault = absl::StrFormat("belongs to user %d. Have it removed", info.st_uid);
  } else if ((info.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    fault = absl::StrFormat("has mode %o, open to other users. Run chmod 700 on it",
                            info.st_mode & ACCESSPERMS);
  } else {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s %s, or set %s to a path in a folder of your own.", Directory(), fault, kSocketVariable));
}

}  // namespace tensortap
