#include "daemon/checks/check_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/base/file_io.h"
#include "common/files/atomic_file.h"

namespace tensortap {
namespace {

std::uint64_t SizeOf(int file) {
  struct stat info{};
  return fstat(file, &info) == 0 ? static_cast<std::uint64_t>(info.st_size) : 0;
}

// Returns how many bytes at the end of `tail` repeat the start of `lines`, or else are a torn line.
std::size_t RepeatedBytes(std::string_view tail, std::string_view lines) {
  for (std::size_t end = tail.find('\n'); end != std::string_view::npos;
       end = tail.find('\n', end + 1)) {
    if (lines.starts_with(tail.substr(end + 1))) return tail.size() - end - 1;
  }
  return tail.size() - (tail.rfind('\n') + 1);
}

}  // namespace

absl::Status WriteWholeFile(const Folder& folder, const std::string& name, std::string_view text) {
  AtomicFile file(folder, name);
  file.Append(text);
  const absl::Status status = file.Finish();
  // No journal backs these files, and the one that is replaced may hold earlier steps' results.
  // With a plain rename, unlike with Publish, ext4 and Btrfs write the new data before the new
  // name.
  return status.ok() ? folder.Move(absl::StrCat(".", name, ".new"), folder, name) : status;
}

absl::Status AppendLines(const Folder& folder, const std::string& name, std::string_view header,
                         std::string_view lines, bool may_be_repeat) {
  if (!folder.Has(name)) return WriteWholeFile(folder, name, absl::StrCat(header, lines));
  const absl::StatusOr<UniqueFd> file = folder.OpenFile(name, O_RDWR);
  if (!file.ok()) return file.status();
  std::uint64_t size = SizeOf(file->get());
  if (may_be_repeat) {
    size -= std::min(size, RepeatedBytes(ReadTail(folder, name, lines.size() + 1), lines));
  }
  const int error = WriteAt(file->get(), size, lines);
  std::ignore = ftruncate(file->get(), static_cast<off_t>(size + (error == 0 ? lines.size() : 0)));
  return error == 0 ? absl::OkStatus() : folder.Error(error, "write", name);
}

std::string ReadTail(const Folder& folder, const std::string& name, std::size_t max_bytes) {
  const absl::StatusOr<UniqueFd> file = folder.OpenFile(name, O_RDONLY);
  if (!file.ok()) return "";
  const std::uint64_t size = SizeOf(file->get());
  std::string tail(std::min(size, max_bytes), '\0');
  return ReadAt(file->get(), size - tail.size(), tail) == 0 ? tail : "";
}

bool IsPlainName(std::string_view name) {
  return !name.empty() && !name.starts_with('.') &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

}  // namespace tensortap
