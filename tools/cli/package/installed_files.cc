#include "tools/cli/package/installed_files.h"

#include <unistd.h>

#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace tensortap {

namespace fs = std::filesystem;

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

}  // namespace tensortap
