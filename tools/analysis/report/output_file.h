// Writes an output file under a temporary name and then renames it, so that it appears whole or not
// at all.
#pragma once

#include <fstream>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace tensortap::analysis {

class OutputFile {
 public:
  // Any failure is reported by Finish.
  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void Append(std::string_view text);
  absl::Status Finish();

 private:
  std::string path_;
  // The temporary path. For a link, a device or a pipe, it is `path_` itself.
  std::string draft_;
  std::ofstream stream_;
  int error_ = 0;
};

absl::Status WriteOutputFile(const std::string& path, std::string_view text);

absl::Status CannotWrite(std::string_view path, std::string_view cause);

}  // namespace tensortap::analysis
