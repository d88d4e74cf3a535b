#include "common/base/user_path.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace tensortap {
namespace {

// An empty `user` means the user who runs this process.
std::optional<std::string> HomeDirectory(const std::string& user) {
  const char* home = std::getenv("HOME");
  if (user.empty() && home != nullptr && *home != '\0') return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  if (user.empty()) {
    getpwuid_r(geteuid(), &entry, strings.data(), strings.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
  }
  if (found == nullptr) return std::nullopt;
  return found->pw_dir;
}

}  // namespace

absl::StatusOr<std::string> ResolveUserPath(std::string_view path) {
  std::string whole(path);
  if (path.starts_with('~')) {
    const std::string_view head = path.substr(0, path.find('/'));
    const std::optional<std::string> home = HomeDirectory(std::string(head.substr(1)));
    if (!home) {
      return absl::InvalidArgumentError(
          "the home directory that ~ stands for there is unknown. Give the full path, or begin it "
          "with ./ if the ~ is part of the name.");
    }
    whole = absl::StrCat(*home, path.substr(head.size()));
  }
  if (!whole.starts_with('/')) {
    std::array<char, PATH_MAX> directory{};
    if (getcwd(directory.data(), directory.size()) == nullptr) {
      return absl::InvalidArgumentError(
          "the working directory no longer exists. Give the full path.");
    }
    whole = absl::StrCat(directory.data(), "/", whole);
  }
  std::vector<std::string_view> parts = absl::StrSplit(whole, '/', absl::SkipEmpty());
  std::erase(parts, ".");
  return absl::StrCat("/", absl::StrJoin(parts, "/"));
}

}  // namespace tensortap
