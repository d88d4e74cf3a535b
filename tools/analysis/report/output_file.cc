#include "tools/analysis/report/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/libc/unique_fd.h"
#include "tools/analysis/report/permissions.h"

namespace tensortap::analysis {
namespace {

// The kernel applies no umask in a folder with a default access list, nor to a file that a link
// leads to and that exists already. Returns an errno, or 0.
int CreateWithinUmask(const std::string& path) {
  const mode_t mode = DEFFILEMODE & ~CurrentUmask();
  struct stat about{};
  if (stat(path.c_str(), &about) != 0) {
    return UniqueFd(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, mode)).valid() ? 0 : errno;
  }
  const mode_t narrowed = about.st_mode & (mode | S_IRWXU);
  if (!S_ISREG(about.st_mode) || narrowed == (about.st_mode & ALLPERMS)) return 0;
  return chmod(path.c_str(), narrowed) == 0 ? 0 : errno;
}

}  // namespace

OutputFile::OutputFile(std::string path) : path_(std::move(path)), draft_(path_) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::symlink_status(path_, error);
  if (!std::filesystem::exists(status) || std::filesystem::is_regular_file(status))
    absl::StrAppend(&draft_, ".", getpid(), ".new");
  error_ = CreateWithinUmask(draft_);
  if (error_ != 0) return;
  stream_.open(draft_, std::ios::binary);
  if (!stream_) error_ = errno;
}

OutputFile::~OutputFile() {
  if (draft_ != path_) std::remove(draft_.c_str());
}

void OutputFile::Append(std::string_view text) {
  if (error_ == 0 && !stream_.write(text.data(), std::ssize(text))) error_ = errno;
}

absl::Status OutputFile::Finish() {
  stream_.close();
  if (error_ == 0 &&
      (!stream_ || (draft_ != path_ && std::rename(draft_.c_str(), path_.c_str()) != 0)))
    error_ = errno;
  return error_ == 0 ? absl::OkStatus() : CannotWrite(path_, std::strerror(error_));
}

absl::Status WriteOutputFile(const std::string& path, std::string_view text) {
  OutputFile file(path);
  file.Append(text);
  return file.Finish();
}

absl::Status CannotWrite(std::string_view path, std::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat("Can't write ", path, ": ", cause, "."));
}

}  // namespace tensortap::analysis
