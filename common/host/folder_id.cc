#include "common/host/folder_id.h"

#include <sys/stat.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "common/host/process_id.h"

namespace tensortap {

v1::FolderId IdentifyFolder(const std::string& path) {
  std::filesystem::path existing = path;
  struct stat info{};
  while (stat(existing.c_str(), &info) != 0) {
    if (!existing.has_relative_path()) return {};
    existing = existing.parent_path();
  }
  v1::FolderId folder;
  folder.set_machine(ThisMachineId());
  folder.set_path(existing.native());
  folder.set_device(info.st_dev);
  folder.set_inode(info.st_ino);
  return folder;
}

absl::Status CheckSameFolder(const v1::FolderId& theirs, const std::string& dump_path) {
  if (theirs.machine().empty() || theirs.machine() != ThisMachineId()) return absl::OkStatus();
  const v1::FolderId ours = IdentifyFolder(theirs.path());
  if (ours.device() == theirs.device() && ours.inode() == theirs.inode()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "`dump_path` is \"", dump_path,
      "\", but the daemon and the trainer see different folders at ", theirs.path(),
      ", as happens when either runs in a container. The dump would not be where the trainer looks "
      "for it. Mount the same folder at that path for both, or set TENSORTAP_SOCKET to an unused "
      "path, so that the job starts a daemon of its own."));
}

}  // namespace tensortap
