#include "daemon/kernels/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/file_io.h"
#include "common/formats/adump/output_files.h"

namespace tensortap {
namespace {

std::string HiddenName(std::uint64_t id) { return absl::StrCat(".kernel-", id); }

}  // namespace

absl::Status Spool::Append(std::uint64_t id, std::array<std::string_view, 2> parts) {
  const std::size_t added = parts[0].size() + parts[1].size();
  if (added == 0) return absl::OkStatus();
  Entry& entry = entries_[id];
  if (!entry.is_on_disk && MakeRoom(entry, added)) {
    entry.bytes.append(parts[0]).append(parts[1]);
    entry.size += added;
    return absl::OkStatus();
  }
  if (absl::Status status = Open(id, entry); !status.ok()) return status;
  const std::array<std::string_view, 3> all = {entry.bytes, parts[0], parts[1]};
  if (const int error = WriteAt(file_.get(), entry.size - entry.bytes.size(), all); error != 0) {
    if (!entry.is_on_disk) {
      file_.Reset();
      folder_->RemoveFile(HiddenName(id));
    }
    return folder_->Error(error, "write", HiddenName(id));
  }
  FreeMemory(entry);
  entry.is_on_disk = true;
  entry.size += added;
  return absl::OkStatus();
}

bool Spool::MakeRoom(Entry& entry, std::size_t added) {
  const std::size_t needed = entry.bytes.size() + added;
  const std::size_t held = entry.bytes.empty() ? 0 : entry.bytes.capacity();
  if (needed <= held) return true;
  if (needed > kMaxFileMemory) return false;
  std::string larger;
  const bool reuses =
      memory_ - held + spare_.capacity() <= kMaxMemory && spare_.capacity() >= needed;
  if (reuses) {
    larger.swap(spare_);
  } else {
    const std::size_t capacity = std::min(std::max(needed, 2 * held), kMaxFileMemory);
    if (memory_ - held + capacity > kMaxMemory) return false;
    larger.reserve(capacity);
  }
  larger.assign(entry.bytes);
  memory_ += larger.capacity() - held;
  entry.bytes.swap(larger);
  return true;
}

void Spool::FreeMemory(Entry& entry) {
  if (entry.bytes.empty()) return;
  std::string freed;
  freed.swap(entry.bytes);
  memory_ -= freed.capacity();
  if (freed.capacity() > spare_.capacity()) spare_.swap(freed);
}

absl::Status Spool::Open(std::uint64_t id, const Entry& entry) {
  if (file_.valid() && file_id_ == id) return absl::OkStatus();
  const absl::StatusOr<const Folder*> folder = find_folder_();
  if (!folder.ok()) return folder.status();
  folder_ = *folder;
  absl::StatusOr<UniqueFd> file =
      folder_->OpenFile(HiddenName(id), O_RDWR | (entry.is_on_disk ? 0 : O_CREAT | O_EXCL));
  if (!file.ok()) return file.status();
  file_ = *std::move(file);
  file_id_ = id;
  return absl::OkStatus();
}

absl::StatusOr<adump::Source> Spool::Read(std::uint64_t id) {
  const Entry& entry = entries_[id];
  if (!entry.is_on_disk) return adump::Source(entry.bytes);
  if (absl::Status status = Open(id, entry); !status.ok()) return status;
  return adump::Source(file_.get(), entry.size, keep_alive_);
}

absl::Status Spool::Save(std::uint64_t id, const Folder& target, const std::string& name) {
  const absl::StatusOr<adump::Source> source = Read(id);
  if (!source.ok()) return source.status();
  // A failed write may have left extra bytes at the end, so the file is truncated first.
  if (!source->in_memory() && ftruncate(file_.get(), static_cast<off_t>(source->size())) == 0 &&
      folder_->Move(HiddenName(id), target, name).ok()) {
    return absl::OkStatus();
  }
  return adump::WriteCopy(target, name, *source).status();
}

void Spool::Discard(std::uint64_t id) {
  auto entry = entries_.extract(id);
  if (entry.empty()) return;
  FreeMemory(entry.mapped());
  if (file_id_ == id) file_.Reset();
  if (entry.mapped().is_on_disk) folder_->RemoveFile(HiddenName(id));
}

}  // namespace tensortap
