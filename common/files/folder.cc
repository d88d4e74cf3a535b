#include "common/files/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/files/unsynced_paths.h"

namespace tensortap {
namespace {

constexpr mode_t kFolderMode = 0750;
constexpr mode_t kFileMode = 0640;
constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

mode_t Masked(mode_t mode, const FolderWriter& writer) {
  return mode & ~(writer.umask & (S_IRWXG | S_IRWXO));
}

}  // namespace

absl::StatusOr<Folder> Folder::OpenPath(const std::string& path, const AllowedRoots& allowed,
                                        const FolderWriter& writer) {
  // O_PATH is used because the folders on the way need not be readable.
  constexpr int kPassingFlags = O_PATH | O_DIRECTORY | O_CLOEXEC;
  UniqueFd current(open("/", kPassingFlags));
  std::string prefix;
  for (const std::string_view part : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    const std::string name(part);
    absl::StrAppend(&prefix, "/", name);
    int next = openat(current.get(), name.c_str(), kPassingFlags);
    if (next < 0 && errno == ENOENT) {
      if (absl::Status status = allowed.Check(current.get()); !status.ok()) return status;
      if (mkdirat(current.get(), name.c_str(), Masked(kFolderMode, writer)) != 0 &&
          errno != EEXIST) {
        const int error = errno;
        return absl::ErrnoToStatus(error, absl::StrCat("cannot create ", prefix));
      }
      if (writer.unsynced) writer.unsynced->AddFolder(prefix.substr(0, prefix.rfind('/')));
      next = openat(current.get(), name.c_str(), kPassingFlags);
    }
    if (const int error = errno; next < 0) {
      return absl::ErrnoToStatus(error, absl::StrCat("cannot open ", prefix));
    }
    current.Reset(next);
  }
  if (absl::Status status = allowed.Check(current.get()); !status.ok()) return status;
  UniqueFd fd(openat(current.get(), ".", kFolderFlags));
  if (const int error = errno; !fd.valid()) {
    return absl::ErrnoToStatus(error, absl::StrCat("cannot open ", path));
  }
  if (writer.unsynced) {
    writer.unsynced->AddFileSystem(fd.get());
    // The parent is synced in any case, since another rank or the script may have made this folder
    // a moment ago.
    writer.unsynced->AddFolder(prefix.substr(0, prefix.rfind('/')));
  }
  return Folder(std::move(fd), path.substr(0, path.find_last_not_of('/') + 1), writer);
}

absl::StatusOr<Folder> Folder::OpenExisting(const std::string& path, const AllowedRoots& allowed,
                                            const FolderWriter& writer) {
  UniqueFd fd(open(path.c_str(), kFolderFlags));
  if (const int error = errno; !fd.valid()) {
    return absl::ErrnoToStatus(error, absl::StrCat("cannot open ", path));
  }
  if (absl::Status status = allowed.Check(fd.get()); !status.ok()) return status;
  if (writer.unsynced) writer.unsynced->AddFileSystem(fd.get());
  return Folder(std::move(fd), path, writer);
}

absl::StatusOr<Folder> Folder::ReopenFor(const FolderWriter& writer) const {
  UniqueFd own(fcntl(fd(), F_DUPFD_CLOEXEC, 0));
  if (!own.valid()) return Error(errno, "open", "");
  if (writer.unsynced) writer.unsynced->AddFileSystem(fd());
  return Folder(std::move(own), path_, writer);
}

absl::StatusOr<Folder> Folder::MakeNewFolder(const std::string& name) const {
  if (mkdirat(fd(), name.c_str(), Masked(kFolderMode, writer_)) != 0)
    return Error(errno, "create", name);
  absl::StatusOr<Folder> folder = OpenOrMakeFolder(name);
  // If the folder stayed, a second attempt would find its name taken.
  if (!folder.ok()) RemoveEmptyFolder(name);
  return folder;
}

absl::StatusOr<Folder> Folder::OpenOrMakeFolder(const std::string& name) const {
  if (mkdirat(fd(), name.c_str(), Masked(kFolderMode, writer_)) != 0 && errno != EEXIST) {
    return Error(errno, "create", name);
  }
  // The entry is synced even if the folder existed, since the rank that made it may sync later than
  // this one.
  NoteEntries();
  return OpenFolder(name);
}

absl::StatusOr<Folder> Folder::OpenFolder(const std::string& name) const {
  UniqueFd child(openat(fd(), name.c_str(), kFolderFlags | O_NOFOLLOW));
  if (!child.valid()) {
    return Error(errno == ENOTDIR || errno == ELOOP ? EEXIST : errno, "create", name);
  }
  return Folder(std::move(child), absl::StrCat(path_, "/", name), writer_);
}

absl::StatusOr<UniqueFd> Folder::OpenFile(const std::string& name, int flags) const {
  // Without O_NONBLOCK, opening a FIFO of that name would hang.
  UniqueFd file(openat(fd(), name.c_str(), flags | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK,
                       Masked(kFileMode, writer_)));
  if (!file.valid()) return Error(errno, (flags & O_CREAT) != 0 ? "create" : "open", name);
  if ((flags & O_ACCMODE) != O_RDONLY && (flags & O_TMPFILE) != O_TMPFILE) NoteWritten(name);
  return file;
}

absl::StatusOr<std::vector<std::string>> Folder::List() const {
  UniqueFd own(openat(fd(), ".", kFolderFlags));
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(own.valid() ? fdopendir(own.get()) : nullptr,
                                                    closedir);
  if (listing == nullptr) return Error(errno, "list", "");
  own.Release();
  std::vector<std::string> names;
  while (const dirent* entry = readdir(listing.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  return names;
}

absl::Status Folder::Move(const std::string& name, const Folder& target,
                          const std::string& new_name) const {
  if (renameat(fd(), name.c_str(), target.fd(), new_name.c_str()) != 0) {
    return target.Error(errno, "move into place", new_name);
  }
  ForgetWritten(name);
  NoteEntries();
  target.NoteWritten(new_name);
  return absl::OkStatus();
}

void Folder::RemoveFile(const std::string& name) const {
  if (unlinkat(fd(), name.c_str(), 0) == 0) NoteEntries();
  ForgetWritten(name);
}

void Folder::RemoveTree(const std::string& name, const std::function<void()>& keep_alive) const {
  const absl::StatusOr<Folder> tree = OpenFolder(name);
  if (!tree.ok()) return;
  for (const std::string& entry : tree->List().value_or(std::vector<std::string>())) {
    if (unlinkat(tree->fd(), entry.c_str(), 0) != 0) tree->RemoveTree(entry, keep_alive);
    keep_alive();
  }
  RemoveEmptyFolder(name);
}

bool Folder::RemoveEmptyFolder(const std::string& name) const {
  if (unlinkat(fd(), name.c_str(), AT_REMOVEDIR) != 0) return false;
  ForgetWritten(name);
  NoteEntries();
  return true;
}

void Folder::NoteWritten(const std::string& name) const {
  if (writer_.unsynced) writer_.unsynced->AddFile(absl::StrCat(path_, "/", name));
  NoteEntries();
}

void Folder::ForgetWritten(const std::string& name) const {
  if (writer_.unsynced) writer_.unsynced->Remove(absl::StrCat(path_, "/", name));
}

void Folder::NoteEntries() const {
  if (writer_.unsynced) writer_.unsynced->AddFolder(path_);
}

bool Folder::Has(const std::string& name) const {
  struct stat info{};
  return fstatat(fd(), name.c_str(), &info, AT_SYMLINK_NOFOLLOW) == 0;
}

std::uint64_t Folder::TotalBytes() const {
  std::uint64_t bytes = 0;
  for (const std::string& entry : List().value_or(std::vector<std::string>())) {
    struct stat info{};
    if (fstatat(fd(), entry.c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0) continue;
    if (!S_ISDIR(info.st_mode)) {
      bytes += static_cast<std::uint64_t>(info.st_size) / std::max<nlink_t>(info.st_nlink, 1);
    } else if (const absl::StatusOr<Folder> child = OpenFolder(entry); child.ok()) {
      bytes += child->TotalBytes();
    }
  }
  return bytes;
}

std::uint64_t Folder::Inode() const {
  struct stat info{};
  return fstat(fd(), &info) == 0 ? info.st_ino : 0;
}

bool Folder::IsStillAtPath() const {
  struct stat opened{};
  struct stat named{};
  return fstat(fd(), &opened) == 0 && stat((path_ + "/").c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

absl::Status Folder::Error(int error, std::string_view action, std::string_view name) const {
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", action, " ", path_, "/", name));
}

}  // namespace tensortap
