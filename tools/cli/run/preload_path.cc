#include "tools/cli/run/preload_path.h"

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iostream>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/net/socket_paths.h"
#include "tools/cli/package/installed_files.h"
#include "tools/cli/run/commands.h"
#include "tools/cli/ui/command.h"

namespace tensortap {
namespace {

namespace fs = std::filesystem;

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

absl::StatusOr<std::string> FindPreloadLibrary() {
  const absl::StatusOr<std::string> library = FindLibrary("libtensortap_preload.so");
  return !library.ok() || FitsLdPreload(*library) ? library : LinkTo(*library);
}

Command PreloadPathCommand() {
  return {.name = "preload-path",
          .help = "Print the library to put in LD_PRELOAD, to record a job without `tensortap run`",
          .run = [] {
            const absl::StatusOr<std::string> library = FindPreloadLibrary();
            if (!library.ok()) return Fail(library.status());
            std::cout << *library << '\n';
            return EXIT_SUCCESS;
          }};
}

}  // namespace tensortap
