#include "common/net/port_token.h"

#include <fcntl.h>
#include <openssl/rand.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/libc/unique_fd.h"
#include "common/net/secrets.h"

namespace tensortap {
namespace {

constexpr std::size_t kRandomBytes = 32;

// Tokens are not kept beside the socket, because a client that connects to a port doesn't know
// where the socket is.
std::string TokenFolder() { return absl::StrCat("/tmp/tensortap-tokens-", geteuid()); }

std::string PortTokenPath(const Address& address) {
  return absl::StrCat(TokenFolder(), "/", address.ToString());
}

// Another user could have made the folder first, so its owner and mode are checked.
bool IsPrivateFolder(const std::string& folder) {
  struct stat about{};
  return lstat(folder.c_str(), &about) == 0 && S_ISDIR(about.st_mode) &&
         about.st_uid == geteuid() && (about.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

}  // namespace

absl::StatusOr<std::string> MakeToken() {
  std::string bytes(kRandomBytes, '\0');
  if (RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), kRandomBytes) != 1) {
    return absl::UnavailableError(
        "Can't make a token, because OpenSSL gave no random bytes. Pass --read-token-file.");
  }
  return absl::BytesToHexString(bytes);
}

Address WithNumericLoopback(Address address) {
  if (address.host == "localhost") address.host = "127.0.0.1";
  return address;
}

std::string FindPortToken(const Address& address) {
  if (!address.IsLoopback() || !IsPrivateFolder(TokenFolder())) return "";
  return ReadToken("The token", PortTokenPath(address)).value_or("");
}

PortTokenFiles::~PortTokenFiles() {
  for (const std::string& path : paths_) unlink(path.c_str());
}

absl::Status PortTokenFiles::Write(const Address& address, const std::string& token) {
  const std::string folder = TokenFolder();
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    return absl::ErrnoToStatus(errno, absl::StrCat("Can't create ", folder));
  }
  if (!IsPrivateFolder(folder)) {
    return absl::PermissionDeniedError(
        absl::StrCat(folder, " must be a folder that you own, with mode 700"));
  }
  const std::string& path = paths_.emplace_back(PortTokenPath(address));
  const UniqueFd file(
      open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file.valid() || write(file.get(), token.data(), token.size()) != std::ssize(token)) {
    return absl::ErrnoToStatus(errno, absl::StrCat("Can't write ", path));
  }
  return absl::OkStatus();
}

}  // namespace tensortap
