#include "common/formats/runs/file_system_check.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "common/base/file_io.h"
#include "common/formats/runs/run_folder.h"
#include "common/libc/unique_fd.h"

namespace tensortap {
namespace {

constexpr mode_t kOwnerOnly = S_IRWXU;

struct Trial {
  [[nodiscard]] UniqueFd Open(const char* name, int flags) const {
    return UniqueFd(openat(scratch, name, flags | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
  }

  [[nodiscard]] int Rename(const char* from, const char* to) const {
    return renameat(scratch, from, scratch, to) == 0 ? 0 : errno;
  }

  int scratch;
  std::optional<std::int64_t> now_ms;
};

// Each of the following functions returns 0, or the errno that stopped it. They must be called in
// this order.

// This test comes first, since an object store may refuse to delete a file once it is written.
int RenameFolder(Trial& trial) {
  if (mkdirat(trial.scratch, "draft", kOwnerOnly) != 0) return errno;
  return trial.Rename("draft", "folder");
}

int CreateFile(Trial& trial) {
  const UniqueFd file = trial.Open("folder/old", O_WRONLY | O_CREAT | O_EXCL);
  return file.valid() ? WriteAt(file.get(), 0, "0000") : errno;
}

int RewriteFile(Trial& trial) {
  UniqueFd file = trial.Open("folder/old", O_RDWR);
  if (!file.valid()) return errno;
  if (const int error = WriteAt(file.get(), 1, "1"); error != 0) return error;
  if (const int error = WriteAt(file.get(), 4, "22"); error != 0) return error;
  if (ftruncate(file.get(), 5) != 0) return errno;
  std::string text(5, '\0');
  if (const int error = ReadAt(file.get(), 0, text); error != 0) return error;
  if (close(file.Release()) != 0) return errno;
  return text == "01002" ? 0 : EIO;
}

int TouchFile(Trial& trial) {
  const UniqueFd file = trial.Open("folder/old", O_WRONLY);
  if (!file.valid() || futimens(file.get(), nullptr) != 0) return errno;
  trial.now_ms = ModificationTime(file.get());
  // Some file systems, such as Lustre, round down to whole seconds. A time that is too early
  // could make a rerun seem to have started while the earlier run was alive.
  if (trial.now_ms && *trial.now_ms % 1000 == 0) *trial.now_ms += 999;
  return 0;
}

int ReplaceFile(Trial& trial) {
  if (!trial.Open("new", O_WRONLY | O_CREAT | O_EXCL).valid()) return errno;
  return trial.Rename("new", "folder/old");
}

int KeepFolder(Trial& trial) {
  if (mkdirat(trial.scratch, "draft", kOwnerOnly) != 0) return errno;
  return trial.Rename("draft", "folder") == 0 ? EOPNOTSUPP : 0;
}

int DeleteFile(Trial& trial) { return unlinkat(trial.scratch, "folder/old", 0) == 0 ? 0 : errno; }

struct Requirement {
  std::string_view action;
  int (*attempt)(Trial&);
};

constexpr Requirement kRequirements[] = {
    {"rename a folder", RenameFolder},
    {"create a file", CreateFile},
    {"rewrite a file in place", RewriteFile},
    {"update a file's modification time", TouchFile},
    {"rename one file over another", ReplaceFile},
    {"keep a rename from replacing a folder that holds files", KeepFolder},
    {"delete a file", DeleteFile}};

absl::Status Refusal(std::string_view action, int error) {
  // ENOENT means that the script has cleared its dump path just now.
  for (const int passing : {ENOSPC, EDQUOT, EFBIG, EMFILE, ENFILE, ENOMEM, ENOENT}) {
    if (error == passing) return absl::OkStatus();
  }
  return absl::UnimplementedError(absl::StrCat("a dump needs a file system that can ", action,
                                               ", and this one can't (", std::strerror(error),
                                               ")"));
}

}  // namespace

FileSystemCheck CheckFileSystem(const Folder& folder) {
  std::random_device entropy;
  const std::string name = absl::StrCat(
      ".tensortap-probe-", absl::Hex(std::uniform_int_distribution<std::uint64_t>()(entropy)));
  const absl::StatusOr<Folder> scratch = folder.MakeNewFolder(name);
  if (!scratch.ok()) {
    const absl::Status& why = scratch.status();
    const bool may_pass = absl::IsResourceExhausted(why) || absl::IsNotFound(why);
    return {.status = may_pass ? absl::OkStatus() : why, .now_ms = std::nullopt};
  }
  Trial trial{.scratch = scratch->fd(), .now_ms = std::nullopt};
  absl::Status status;
  for (const Requirement& requirement : kRequirements) {
    if (const int error = requirement.attempt(trial); error != 0) {
      status = Refusal(requirement.action, error);
      break;
    }
  }
  folder.RemoveTree(name, [] {});
  return {.status = status, .now_ms = trial.now_ms};
}

}  // namespace tensortap
