#include "common/files/unsynced_paths.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxPaths = 256;

// Without O_NONBLOCK, opening a FIFO would hang.
UniqueFd Open(const std::string& path) {
  return UniqueFd(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}

// Returns whether an error from syncing a folder means that data was lost. Any other error only
// says that the folder can't be synced, as on some network file systems or above a mount point.
bool IsDiskError(int error) { return error == EIO || error == ENOSPC || error == EDQUOT; }

}  // namespace

void UnsyncedPaths::AddFileSystem(int folder) {
  struct stat info{};
  if (fstat(folder, &info) != 0) return;
  const std::lock_guard lock(mutex_);
  if (file_systems_.contains(info.st_dev)) return;
  UniqueFd own(fcntl(folder, F_DUPFD_CLOEXEC, 0));
  if (own.valid()) file_systems_[info.st_dev] = std::make_shared<const UniqueFd>(std::move(own));
}

void UnsyncedPaths::AddFile(std::string path) {
  const std::lock_guard lock(mutex_);
  files_.insert(std::move(path));
  LimitSize();
}

void UnsyncedPaths::AddFolder(std::string path) {
  const std::lock_guard lock(mutex_);
  folders_.insert(path.empty() ? "/" : std::move(path));
  LimitSize();
}

void UnsyncedPaths::AddEverything() {
  const std::lock_guard lock(mutex_);
  has_everything_ = true;
}

void UnsyncedPaths::Remove(const std::string& path) {
  const std::lock_guard lock(mutex_);
  files_.erase(path);
  folders_.erase(path);
}

bool UnsyncedPaths::empty() const {
  const std::lock_guard lock(mutex_);
  return files_.empty() && folders_.empty() && !has_everything_;
}

void UnsyncedPaths::LimitSize() {
  has_everything_ |= files_.size() + folders_.size() > kMaxPaths;
  if (!has_everything_) return;
  files_.clear();
  folders_.clear();
}

void UnsyncedPaths::MoveTo(UnsyncedPaths& other) {
  const std::scoped_lock locks(mutex_, other.mutex_);
  other.file_systems_.insert(file_systems_.begin(), file_systems_.end());
  other.files_.merge(std::exchange(files_, {}));
  other.folders_.merge(std::exchange(folders_, {}));
  other.has_everything_ |= std::exchange(has_everything_, false);
  other.LimitSize();
}

absl::Status UnsyncedPaths::Sync() {
  UnsyncedPaths taken;
  MoveTo(taken);
  // With all writes begun at once, the file system can commit them together.
  for (const std::string& path : taken.files_) {
    sync_file_range(Open(path).get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  }
  // Files come first and deep folders next, so that no name reaches the disk before what it names.
  std::vector<std::string> paths(taken.folders_.begin(), taken.folders_.end());
  std::ranges::stable_sort(paths, std::greater<>(),
                           [](const std::string& path) { return std::ranges::count(path, '/'); });
  paths.insert(paths.begin(), taken.files_.begin(), taken.files_.end());
  absl::Status status;
  for (const std::string& path : paths) {
    const UniqueFd file = Open(path);
    // If the script has moved the file, only syncing the whole file system can reach it.
    taken.has_everything_ |= !file.valid();
    if (taken.has_everything_) break;
    const int error = fsync(file.get()) == 0 ? 0 : errno;
    if (taken.folders_.contains(path) ? IsDiskError(error) : error != 0 && error != EINVAL) {
      status.Update(absl::ErrnoToStatus(error, absl::StrCat("cannot sync ", path)));
    }
  }
  if (!taken.has_everything_) return status;
  for (const auto& [device, folder] : taken.file_systems_) {
    if (syncfs(folder->get()) != 0) {
      status.Update(absl::ErrnoToStatus(errno, "cannot sync the dump's file system"));
    }
  }
  return status;
}

}  // namespace tensortap
