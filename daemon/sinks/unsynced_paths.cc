#include "daemon/sinks/unsynced_paths.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxPaths = 256;

// O_NONBLOCK keeps a FIFO of that name from hanging us.
UniqueFd Open(const std::string& path) {
  return UniqueFd(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}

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
  Bound();
}

void UnsyncedPaths::AddFolder(std::string path) {
  const std::lock_guard lock(mutex_);
  folders_.insert(path.empty() ? "/" : std::move(path));
  Bound();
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

void UnsyncedPaths::Bound() {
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
  other.Bound();
}

absl::Status UnsyncedPaths::Sync(const std::function<void()>& keep_alive) {
  UnsyncedPaths taken;
  MoveTo(taken);
  // With all writes begun at once, the file system can commit them together.
  for (const std::string& path : taken.files_) {
    sync_file_range(Open(path).get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  }
  std::vector<std::string> paths(taken.files_.begin(), taken.files_.end());
  paths.insert(paths.end(), taken.folders_.begin(), taken.folders_.end());
  absl::Status status;
  for (const std::string& path : paths) {
    const UniqueFd file = Open(path);
    // The script may have moved it, and then it can't be found by its path.
    taken.has_everything_ |= !file.valid();
    if (taken.has_everything_) break;
    // Some file systems can't sync a folder.
    if (const int error = fsync(file.get()) == 0 ? 0 : errno; error != 0 && error != EINVAL) {
      status.Update(absl::ErrnoToStatus(error, absl::StrCat("cannot sync ", path)));
    }
    keep_alive();
  }
  if (!taken.has_everything_) return status;
  for (const auto& [device, folder] : taken.file_systems_) {
    if (syncfs(folder->get()) != 0) {
      status.Update(absl::ErrnoToStatus(errno, "cannot sync the dump's file system"));
    }
    keep_alive();
  }
  return status;
}

}  // namespace tensortap
