#include "common/formats/journal/unsynced_journal.h"

#include <fcntl.h>

#include <filesystem>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/file_io.h"
#include "common/libc/unique_fd.h"

namespace tensortap {
namespace {

// Takes the first 16 digits of the kernel's boot ID, which is a UUID.
std::uint64_t ReadBootId() {
  const UniqueFd file(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
  std::string text(18, '\0');
  std::uint64_t id = 0;
  const bool is_read = ReadAt(file.get(), 0, text) == 0 &&
                       absl::SimpleHexAtoi(absl::StrReplaceAll(text, {{"-", ""}}), &id);
  return is_read ? id : 0;
}

}  // namespace

std::string UnsyncedJournalName(const Folder& step) {
  const std::filesystem::path path = step.path();
  return absl::StrCat(kUnsyncedJournalPrefix, path.parent_path().filename().native(), "-",
                      path.filename().native());
}

absl::StatusOr<Folder> OpenStepOfUnsyncedJournal(const Folder& root, std::string_view name) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(absl::StripPrefix(name, kUnsyncedJournalPrefix), '-');
  if (!parts.first.starts_with("step") || !parts.second.starts_with("rank")) {
    return absl::InvalidArgumentError(absl::StrCat(name, " names no step and rank"));
  }
  const absl::StatusOr<Folder> step = root.OpenFolder(parts.first);
  return step.ok() ? step->OpenFolder(parts.second) : step.status();
}

std::uint64_t BootId() {
  static const std::uint64_t kId = ReadBootId();
  return kId;
}

}  // namespace tensortap
