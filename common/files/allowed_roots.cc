#include "common/files/allowed_roots.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/user_path.h"

namespace tensortap {

absl::StatusOr<AllowedRoots> AllowedRoots::Of(const std::vector<std::string>& paths) {
  AllowedRoots allowed;
  for (const std::string& path : paths) {
    std::error_code error;
    const std::filesystem::path real =
        std::filesystem::canonical(ResolveUserPath(path).value_or(""), error);
    if (path.empty() || error || !std::filesystem::is_directory(real, error)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--allow-root is \"", path, "\", which is not a folder. Create it, or name another."));
    }
    allowed.roots_.push_back(real / "");
  }
  return allowed;
}

absl::Status AllowedRoots::Check(int folder) const {
  if (!is_restricted()) return absl::OkStatus();
  std::error_code error;
  const std::string real =
      std::filesystem::read_symlink(absl::StrCat("/proc/self/fd/", folder), error) / "";
  if (std::ranges::any_of(roots_,
                          [&](const std::string& root) { return real.starts_with(root); })) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      absl::StrCat("it leads to ", real, ", and the daemon's --allow-root lets it write only in ",
                   absl::StrJoin(roots_, " or ")));
}

}  // namespace tensortap
