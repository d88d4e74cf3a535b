#include "daemon/sinks/spare_journal.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cstdint>
#include <random>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "daemon/journal/file_io.h"
#include "daemon/journal/journal.h"

namespace tensortap {

void SpareJournal::RemoveAbandoned(const Folder& root) {
  for (const std::string& name : root.List().value_or(std::vector<std::string>())) {
    if (!name.starts_with(kSparePrefix)) continue;
    const absl::StatusOr<UniqueFd> file = root.OpenFile(name, O_RDWR);
    if (file.ok() && flock(file->get(), LOCK_EX | LOCK_NB) == 0) root.RemoveFile(name);
  }
}

std::unique_ptr<SpareJournal> SpareJournal::SetAside(const Folder& step, const Folder& root,
                                                     UniqueFd file) {
  std::random_device entropy;
  std::string name = absl::StrCat(
      kSparePrefix, absl::Hex(std::uniform_int_distribution<std::uint64_t>()(entropy)));
  absl::StatusOr<Folder> own_root = root.OpenFolder(".");
  if (!own_root.ok() || WriteAt(file.get(), 0, kSpareMark) != 0 ||
      !step.Move(kJournalFileName, root, name).ok()) {
    return nullptr;
  }
  return std::make_unique<SpareJournal>(*std::move(own_root), std::move(name), std::move(file));
}

SpareJournal::SpareJournal(Folder root, std::string name, UniqueFd file)
    : root_(std::move(root)), name_(std::move(name)), file_(std::move(file)) {}

UniqueFd SpareJournal::MoveTo(const Folder& step) {
  return root_.Move(name_, step, kJournalFileName).ok() ? std::move(file_) : UniqueFd();
}

}  // namespace tensortap
