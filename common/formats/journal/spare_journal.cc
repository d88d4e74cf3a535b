#include "common/formats/journal/spare_journal.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cstdint>
#include <random>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/file_io.h"
#include "common/formats/journal/journal.h"

namespace tensortap {

void SpareJournal::RemoveAbandoned(const Folder& root) {
  for (const std::string& name : root.List().value_or(std::vector<std::string>())) {
    if (!name.starts_with(kSparePrefix)) continue;
    const absl::StatusOr<UniqueFd> file = root.OpenFile(name, O_RDWR);
    if (file.ok() && flock(file->get(), LOCK_EX | LOCK_NB) == 0) root.RemoveFile(name);
  }
}

std::unique_ptr<SpareJournal> SpareJournal::SetAside(const Folder& root, const std::string& journal,
                                                     UniqueFd file, std::uint32_t salt) {
  std::random_device entropy;
  const std::string name = absl::StrCat(
      kSparePrefix, absl::Hex(std::uniform_int_distribution<std::uint64_t>()(entropy)));
  absl::StatusOr<Folder> own_root = root.ReopenFor(root.writer());
  if (!own_root.ok() || !root.Move(journal, root, name).ok()) return nullptr;
  root.ForgetWritten(name);
  const bool is_marked = WriteAt(file.get(), 0, kSpareMark) == 0;
  auto spare = std::make_unique<SpareJournal>(*std::move(own_root), name, std::move(file), salt);
  return is_marked ? std::move(spare) : nullptr;
}

SpareJournal::SpareJournal(Folder root, std::string name, UniqueFd file, std::uint32_t salt)
    : root_(std::move(root)), name_(std::move(name)), file_(std::move(file)), salt_(salt) {}

UniqueFd SpareJournal::MoveTo(const Folder& step) {
  return root_.Move(name_, step, kJournalFileName).ok() ? std::move(file_) : UniqueFd();
}

}  // namespace tensortap
