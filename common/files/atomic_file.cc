#include "common/files/atomic_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "common/base/file_io.h"

namespace tensortap {

AtomicFile::AtomicFile(const Folder& folder, std::string name, WarmFile* warm)
    : folder_(folder),
      summary_{.name = std::move(name)},
      hidden_name_("." + summary_.name + ".new") {
  if (warm != nullptr) file_ = warm->TakeAs(folder_, hidden_name_);
  overwrites_ = file_.valid();
  if (overwrites_) return;
  absl::StatusOr<UniqueFd> file = folder_.OpenFile(hidden_name_, O_WRONLY | O_CREAT | O_EXCL);
  status_ = file.status();
  if (file.ok()) file_ = *std::move(file);
}

AtomicFile::~AtomicFile() { folder_.RemoveFile(hidden_name_); }

// Writes whole blocks while more may follow, which lets the page cache use large pages.
void AtomicFile::WriteBuffer() {
  const std::size_t count = buffer_.size() < kBufferBytes
                                ? buffer_.size()
                                : buffer_.size() - (buffer_.size() % kBufferBytes);
  const std::string_view bytes(buffer_.data(), count);
  if (status_.ok()) {
    if (const int error = WriteAt(file_.get(), summary_.bytes, bytes); error != 0) {
      status_ = folder_.Error(error, "write", summary_.name);
    }
    summary_.bytes += count;
    summary_.crc32 = Crc32(bytes, summary_.crc32);
  }
  buffer_.erase(0, count);
}

absl::Status AtomicFile::Finish() {
  WriteBuffer();
  if (status_.ok() && overwrites_ &&
      lseek(file_.get(), 0, SEEK_END) != static_cast<off_t>(summary_.bytes) &&
      ftruncate(file_.get(), static_cast<off_t>(summary_.bytes)) != 0) {
    status_ = folder_.Error(errno, "write", summary_.name);
  }
  // A network file system may report a failed write only when the file is closed.
  if (status_.ok() && close(file_.Release()) != 0) {
    status_ = folder_.Error(errno, "write", summary_.name);
  }
  return status_;
}

absl::Status AtomicFile::Publish(RetiredFiles& retired) {
  // A plain rename over a file makes ext4 start writing the new one to disk there and then.
  if (renameat2(folder_.fd(), hidden_name_.c_str(), folder_.fd(), summary_.name.c_str(),
                RENAME_EXCHANGE) != 0) {
    return folder_.Move(hidden_name_, folder_, summary_.name);
  }
  folder_.NoteWritten(summary_.name);
  if (absl::StatusOr<UniqueFd> old = folder_.OpenFile(hidden_name_, O_PATH); old.ok()) {
    retired.push_back(*std::move(old));
  }
  return absl::OkStatus();
}

absl::Status WriteFileAtomically(const Folder& folder, std::string name, std::string_view text) {
  RetiredFiles retired;
  AtomicFile file(folder, std::move(name));
  file.Append(text);
  const absl::Status status = file.Finish();
  return status.ok() ? file.Publish(retired) : status;
}

}  // namespace tensortap
