// An open directory. Names are single components, resolved from the descriptor, and no symbolic
// link among them is followed.
#ifndef TENSORTAP_COMMON_FILES_FOLDER_H_
#define TENSORTAP_COMMON_FILES_FOLDER_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/files/allowed_roots.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

class UnsyncedPaths;

// On whose behalf a folder is written. The folders that are opened from it inherit this.
struct FolderWriter {
  // The permissions that new folders and files lose, from 0750 and 0640. The owner loses none.
  mode_t umask = 0;
  // If set, it learns of each file and folder that changes.
  std::shared_ptr<UnsyncedPaths> unsynced = {};
};

class Folder {
 public:
  // Opens an absolute path, creating what is missing. The path itself may lead through links.
  // PermissionDenied: it ends, or would need a folder made, outside `allowed`.
  static absl::StatusOr<Folder> OpenPath(const std::string& path, const AllowedRoots& allowed = {},
                                         const FolderWriter& writer = {});

  // The same, but it creates nothing.
  static absl::StatusOr<Folder> OpenExisting(const std::string& path,
                                             const AllowedRoots& allowed = {},
                                             const FolderWriter& writer = {});

  // The same folder, with a descriptor of its own.
  [[nodiscard]] absl::StatusOr<Folder> ReopenFor(const FolderWriter& writer) const;

  [[nodiscard]] absl::StatusOr<Folder> OpenFolder(const std::string& name) const;
  // AlreadyExists: the name is taken.
  [[nodiscard]] absl::StatusOr<Folder> MakeNewFolder(const std::string& name) const;
  // AlreadyExists: the name is taken by something other than a folder.
  [[nodiscard]] absl::StatusOr<Folder> OpenOrMakeFolder(const std::string& name) const;

  // `flags` are those of open(2).
  [[nodiscard]] absl::StatusOr<UniqueFd> OpenFile(const std::string& name, int flags) const;
  [[nodiscard]] absl::StatusOr<std::vector<std::string>> List() const;
  // Replaces a file of that name.
  absl::Status Move(const std::string& name, const Folder& target,
                    const std::string& new_name) const;
  // Does nothing if it can't.
  void RemoveFile(const std::string& name) const;
  // Removes a folder and all that is in it, as far as it can. Calls `keep_alive` often.
  void RemoveTree(const std::string& name, const std::function<void()>& keep_alive) const;
  // Returns whether it was there, and empty.
  bool RemoveEmptyFolder(const std::string& name) const;  // NOLINT(modernize-use-nodiscard)

  // The methods above tell the writer what needs syncing. NoteWritten is for a file that was
  // changed in another way, such as through a descriptor that was opened in an earlier step.
  void NoteWritten(const std::string& name) const;
  // The file's contents need not be synced, though its name does.
  void ForgetWritten(const std::string& name) const;

  [[nodiscard]] bool Has(const std::string& name) const;
  // Of the files in and below it. A file with several names is shared out among them.
  [[nodiscard]] std::uint64_t TotalBytes() const;
  [[nodiscard]] std::uint64_t Inode() const;

  // False once the folder has been deleted or moved.
  [[nodiscard]] bool IsStillAtPath() const;

  // "cannot <action> <path>/<name>: <what the errno means>".
  absl::Status Error(int error, std::string_view action, std::string_view name) const;

  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const FolderWriter& writer() const { return writer_; }

 private:
  Folder(UniqueFd fd, std::string path, FolderWriter writer)
      : fd_(std::move(fd)), path_(std::move(path)), writer_(std::move(writer)) {}

  void NoteEntries() const;

  UniqueFd fd_;
  std::string path_;
  FolderWriter writer_;
};

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FILES_FOLDER_H_
