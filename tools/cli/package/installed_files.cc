#include "tools/cli/package/installed_files.h"

#include <unistd.h>

#include <functional>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/net/socket_paths.h"

namespace tensortap {

namespace fs = std::filesystem;

namespace {

// The loader splits LD_PRELOAD at spaces and colons, expands $, and has no way to escape them.
bool FitsLdPreload(const std::string& path) {
  return path.find_first_of(" :$") == std::string::npos;
}

absl::StatusOr<std::string> LinkTo(const fs::path& library) {
  absl::StatusOr<SocketPaths> paths = SocketPaths::Locate();
  if (!paths.ok()) return paths.status();
  if (absl::Status status = paths->CreateDirectory(); !status.ok()) return status;
  std::string link =
      absl::StrCat(paths->rpc(), ".preload-", absl::Hex(std::hash<std::string>()(library)), ".so");
  std::error_code error;
  if (FitsLdPreload(link)) fs::create_symlink(library, link, error);
  if (fs::read_symlink(link, error) == library) return link;
  return absl::FailedPreconditionError(
      absl::StrCat("LD_PRELOAD can't hold the space, colon or $ in ", library.string(),
                   ". Make a symbolic link to that library at a path without those characters, and "
                   "preload the link."));
}

}  // namespace

fs::path PackageFolder() {
  std::error_code error;
  return fs::read_symlink("/proc/self/exe", error).parent_path().parent_path();
}

absl::StatusOr<std::string> FindLibrary(std::string_view name) {
  const fs::path library = PackageFolder() / "lib" / name;
  if (std::error_code error; !fs::exists(library, error)) {
    return absl::NotFoundError(absl::StrCat(library.string(), " is missing. Reinstall tensortap."));
  }
  return library.string();
}

std::string DefaultPython() {
  // An installed package is at <prefix>/lib/python3.X/site-packages/tensortap.
  const fs::path versioned = PackageFolder().parent_path().parent_path();
  const fs::path python = versioned.parent_path().parent_path() / "bin" / versioned.filename();
  const bool is_there =
      versioned.filename().string().starts_with("python") && access(python.c_str(), X_OK) == 0;
  return is_there ? python.string() : "python3";
}

absl::StatusOr<std::string> FindPreloadLibrary() {
  const absl::StatusOr<std::string> library = FindLibrary("libtensortap_preload.so");
  return !library.ok() || FitsLdPreload(*library) ? library : LinkTo(*library);
}

}  // namespace tensortap
