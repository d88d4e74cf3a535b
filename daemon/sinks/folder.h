// An open directory. Names are single components, resolved from the descriptor, and no symbolic
// link among them is followed.
#ifndef TENSORTAP_DAEMON_SINKS_FOLDER_H_
#define TENSORTAP_DAEMON_SINKS_FOLDER_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "daemon/sinks/allowed_roots.h"
#include "proto/unique_fd.h"

namespace tensortap {

class Folder {
 public:
  // Opens an absolute path, creating what is missing. The path itself may lead through links.
  // PermissionDenied: it ends, or would need a folder made, outside `allowed`.
  static absl::StatusOr<Folder> OpenPath(const std::string& path, const AllowedRoots& allowed = {});

  // The same, but it creates nothing.
  static absl::StatusOr<Folder> OpenExisting(const std::string& path,
                                             const AllowedRoots& allowed = {});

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

 private:
  Folder(UniqueFd fd, std::string path) : fd_(std::move(fd)), path_(std::move(path)) {}

  UniqueFd fd_;
  std::string path_;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SINKS_FOLDER_H_
