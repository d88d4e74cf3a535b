// Tracks the files and folders that have changed since they were last synced to the disk.
//
// Paths are kept instead of descriptors, and only a few hundred of them. Past that number the whole
// file system is synced, which is then the quicker way too. So memory stays bounded however far the
// disk falls behind.
//
// Threading: every method may be called from any thread.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

class UnsyncedPaths {
 public:
  // `folder` is a descriptor of any folder on a file system that later paths lie on.
  void AddFileSystem(int folder);

  void AddFile(std::string path);
  void AddFolder(std::string path);
  // Makes the next Sync cover whole file systems. Call it when it is not known what has changed.
  void AddEverything();
  // Forgets a path that is gone, or that need not survive a power cut.
  void Remove(const std::string& path);

  [[nodiscard]] bool empty() const;

  // Hands all paths over to `other`.
  void MoveTo(UnsyncedPaths& other);

  // Returns once all paths are on the disk, and forgets them. It doesn't block the other methods
  // meanwhile.
  absl::Status Sync();

 private:
  // Replaces too long a list of paths with has_everything_. The caller must hold mutex_.
  void LimitSize();

  mutable std::mutex mutex_;
  std::map<dev_t, std::shared_ptr<const UniqueFd>> file_systems_;
  std::set<std::string> files_;
  std::set<std::string> folders_;
  bool has_everything_ = false;
};

}  // namespace tensortap
