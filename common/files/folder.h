// A Folder is an open directory. Each `name` is a single path component, which is resolved from the
// folder's descriptor and is never followed if it is a symbolic link.
#pragma once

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

// Describes the job for which a folder is written. Folders that are opened from that folder inherit
// the description.
struct FolderWriter {
  // New folders have mode 0750 and new files 0640, less these bits. The owner's bits always stay.
  mode_t umask = 0;
  // If this is set, each file and folder that changes is added to it.
  std::shared_ptr<UnsyncedPaths> unsynced = {};
};

class Folder {
 public:
  // Opens an absolute path, creating what is missing. The path itself may lead through links.
  // PermissionDenied: the path ends outside `allowed`, or a folder would have to be made outside
  // it.
  static absl::StatusOr<Folder> OpenPath(const std::string& path, const AllowedRoots& allowed = {},
                                         const FolderWriter& writer = {});

  // Works like OpenPath, but creates nothing.
  static absl::StatusOr<Folder> OpenExisting(const std::string& path,
                                             const AllowedRoots& allowed = {},
                                             const FolderWriter& writer = {});

  // Returns the same folder with a descriptor of its own, for another writer.
  [[nodiscard]] absl::StatusOr<Folder> ReopenFor(const FolderWriter& writer) const;

  [[nodiscard]] absl::StatusOr<Folder> OpenFolder(const std::string& name) const;
  // AlreadyExists: the name is taken.
  [[nodiscard]] absl::StatusOr<Folder> MakeNewFolder(const std::string& name) const;
  // AlreadyExists: the name is taken by something other than a folder.
  [[nodiscard]] absl::StatusOr<Folder> OpenOrMakeFolder(const std::string& name) const;

  // `flags` are those of open(2).
  [[nodiscard]] absl::StatusOr<UniqueFd> OpenFile(const std::string& name, int flags) const;
  [[nodiscard]] absl::StatusOr<std::vector<std::string>> List() const;
  // Renames `name` to `new_name` in `target`, replacing any file that has that name.
  absl::Status Move(const std::string& name, const Folder& target,
                    const std::string& new_name) const;
  // Removes a file, and ignores any failure.
  void RemoveFile(const std::string& name) const;
  // Removes a folder and all that is in it, as far as it can. Calls `keep_alive` often.
  void RemoveTree(const std::string& name, const std::function<void()>& keep_alive) const;
  // Returns whether the folder was removed, which requires that it existed and was empty.
  bool RemoveEmptyFolder(const std::string& name) const;  // NOLINT(modernize-use-nodiscard)

  // The methods above add what they change to FolderWriter::unsynced. Call NoteWritten for a file
  // that was changed in another way, such as through a descriptor that was opened in an earlier
  // step.
  void NoteWritten(const std::string& name) const;
  // Notes that the file's contents need not be synced. The folder's entry for it still is.
  void ForgetWritten(const std::string& name) const;

  [[nodiscard]] bool Has(const std::string& name) const;
  // Returns the total size of the files in and below the folder. The size of a file with several
  // hard links is divided among them.
  [[nodiscard]] std::uint64_t TotalBytes() const;
  [[nodiscard]] std::uint64_t Inode() const;

  // Returns false once the folder has been deleted or moved.
  [[nodiscard]] bool IsStillAtPath() const;

  // Returns a status with the message "cannot <action> <path>/<name>: <what the errno means>".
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
