// Writes a file under a hidden name and then renames it, so that it appears whole or not at all.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "common/files/folder.h"
#include "common/files/warm_file.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

struct FileSummary {
  std::string name;
  std::uint64_t bytes = 0;
  std::uint32_t crc32 = 0;
};

// Holds open the files that have been replaced. The kernel frees a file's pages when its last
// descriptor closes, which takes milliseconds for a large file. So the caller closes them once the
// trainer has stopped waiting.
using RetiredFiles = std::vector<UniqueFd>;

// Returns whether `name` is the hidden name of an AtomicFile, which a writer that died may leave.
inline bool IsUnfinishedFileName(std::string_view name) {
  return name.starts_with('.') && name.ends_with(".new");
}

class AtomicFile {
 public:
  // `folder` must outlive it. Any failure is reported by Finish. It takes over `warm`, if given.
  AtomicFile(const Folder& folder, std::string name, WarmFile* warm = nullptr);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void Append(std::string_view text) {
    buffer_ += text;
    if (buffer_.size() >= kBufferBytes) WriteBuffer();
  }

  absl::Status Finish();

  // Gives the file its real name. Finish must have succeeded.
  absl::Status Publish(RetiredFiles& retired);

  [[nodiscard]] const FileSummary& summary() const { return summary_; }

 private:
  static constexpr std::size_t kBufferBytes = std::size_t{256} << 10;

  void WriteBuffer();

  const Folder& folder_;
  FileSummary summary_;
  std::string hidden_name_;
  UniqueFd file_;
  bool overwrites_ = false;
  std::string buffer_;
  absl::Status status_;
};

// Writes a whole AtomicFile at once.
absl::Status WriteFileAtomically(const Folder& folder, std::string name, std::string_view text);

}  // namespace tensortap
