#include "tools/analysis/report/output_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tensortap::analysis {

OutputFile::OutputFile(std::string path) : path_(std::move(path)), draft_(path_) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::symlink_status(path_, error);
  if (!std::filesystem::exists(status) || std::filesystem::is_regular_file(status))
    absl::StrAppend(&draft_, ".", getpid(), ".new");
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
  if (error_ == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("Can't write ", path_, ": ", std::strerror(error_), "."));
}

absl::Status WriteOutputFile(const std::string& path, std::string_view text) {
  OutputFile file(path);
  file.Append(text);
  return file.Finish();
}

}  // namespace tensortap::analysis
