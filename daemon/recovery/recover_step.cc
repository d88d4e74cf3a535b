#include "daemon/recovery/recover_step.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "daemon/journal/file_io.h"
#include "daemon/journal/journal.h"
#include "daemon/recovery/file_checks.h"
#include "daemon/recovery/stored_manifest.h"
#include "daemon/sinks/inherited_tensors.h"
#include "daemon/sinks/spare_journal.h"
#include "daemon/sinks/stitcher.h"
#include "daemon/sinks/tensor_files.h"

namespace tensortap {
namespace {

using Outcome = Recovery::Outcome;

constexpr std::size_t kMaxExamples = 10;

bool IsLockedByAnother(int file, int lock) {
  return flock(file, lock | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

bool IsBlank(int journal) {
  std::string first(1, '\0');
  const int error = ReadAt(journal, 0, first);
  return error == ENODATA || (error == 0 && first == kSpareMark);
}

absl::Status RemoveLeftovers(const Folder& folder) {
  const absl::StatusOr<std::vector<std::string>> names = folder.List();
  if (!names.ok()) return names.status();
  for (const std::string& name : *names) {
    if (IsUnfinishedFileName(name) || IsPayloadFileName(name) || name.starts_with(".kernel-")) {
      folder.RemoveFile(name);
    }
  }
  return absl::OkStatus();
}

// Empty unless the folder has a manifest, and its files are as that says.
absl::StatusOr<std::optional<StoredManifest>> ReadSoundManifest(const Folder& folder) {
  absl::StatusOr<StoredManifest> manifest = ReadStoredManifest(folder);
  absl::Status status = manifest.status();
  if (manifest.ok()) {
    for (const FileSummary& file : manifest->files) status.Update(CheckListedFile(folder, file));
    if (manifest->files.empty()) return std::nullopt;
  }
  if (status.ok()) return *std::move(manifest);
  if (absl::IsNotFound(status) || absl::IsDataLoss(status)) return std::nullopt;
  return status;
}

// A manifest that was up to date says more than a journal with the same records.
std::uint64_t RecordsToBeat(const StoredManifest& manifest) {
  const bool lags = manifest.HasGap(kGapInProgress) || manifest.HasGap(kGapWriteError);
  return manifest.records + (lags ? 0 : 1);
}

absl::Status NoteMissingTensors(const Folder& folder, const std::string& records,
                                ManifestDraft& draft) {
  if (!folder.Has(kTensorFolderName)) return absl::OkStatus();
  const absl::StatusOr<Folder> tensors = folder.OpenFolder(kTensorFolderName);
  if (!tensors.ok()) return tensors.status();
  Gap gap{.reason = kGapTensorFiles, .detail = "The elements of these tensors were not written."};
  absl::Status status = ForEachTensorName(folder, records, [&](const std::string& name) {
    if (!tensors->Has(name) && ++gap.count <= kMaxExamples) gap.examples.push_back(name);
  });
  draft.RemoveGaps(kGapTensorFiles);
  if (gap.count != 0) draft.AddGap(gap);
  return status;
}

absl::Status WriteManifest(const Folder& folder, const std::string& text) {
  RetiredFiles retired;
  AtomicFile file(folder, kManifestName);
  file.Append(text);
  const absl::Status status = file.Finish();
  return status.ok() ? file.Publish(retired) : status;
}

absl::Status Sync(const Folder& folder, const std::vector<FileSummary>& files) {
  std::vector<std::string> names = {kManifestName, "."};
  for (const FileSummary& file : files) names.insert(names.begin(), file.name);
  for (const std::string& name : names) {
    const absl::StatusOr<UniqueFd> file = folder.OpenFile(name, O_RDONLY);
    if (!file.ok()) return file.status();
    // Some filesystems can't sync a folder.
    if (fsync(file->get()) != 0 && errno != EINVAL) return folder.Error(errno, "sync", name);
  }
  return absl::OkStatus();
}

absl::StatusOr<Recovery> Rebuild(const Journal& journal, const Folder& folder,
                                 const RecoveryOptions& options) {
  const absl::StatusOr<std::optional<StoredManifest>> earlier = ReadSoundManifest(folder);
  if (!earlier.ok()) return earlier.status();
  const auto keep_files = [&]() -> absl::StatusOr<Recovery> {
    if (absl::Status status = Sync(folder, (*earlier)->files); !status.ok()) return status;
    return Recovery{.outcome = Outcome::kFilesKept, .records = (*earlier)->records};
  };

  std::string scratch;
  const std::optional<std::uint64_t> offset = journal.index().manifest;
  const absl::StatusOr<Piece> piece =
      offset ? journal.Read(*offset, scratch) : Piece{.kind = PieceKind::kManifest};
  if (!piece.ok()) return piece.status();
  std::optional<ManifestDraft> draft = ManifestDraft::FromLines(piece->text);
  if (!draft) return absl::DataLossError("the journal is damaged from its start");

  const bool is_over = piece->number == kStepIsOver;
  const bool must_beat_files = earlier->has_value() && !is_over && !options.is_known_incomplete;
  RetiredFiles retired;
  const absl::StatusOr<StitchedFiles> stitched = Stitch(
      journal, folder, retired, options.keep_alive, must_beat_files ? RecordsToBeat(**earlier) : 0);
  if (must_beat_files && absl::IsAborted(stitched.status())) return keep_files();
  if (!stitched.ok()) return stitched.status();

  absl::Status status;
  if (!is_over) {
    draft->RemoveGaps(kGapInProgress);
    draft->AddGap(options.cause);
    status = NoteMissingTensors(folder, stitched->files.front().name, *draft);
  }
  if (status.ok()) status = WriteManifest(folder, draft->Format(*stitched));
  if (status.ok()) status = Sync(folder, stitched->files);
  if (!status.ok()) return status;
  return Recovery{.outcome = Outcome::kRebuilt, .records = stitched->records};
}

}  // namespace

bool IsJournalInUse(const Folder& folder) {
  const absl::StatusOr<UniqueFd> file = folder.OpenFile(kJournalFileName, O_RDONLY);
  return file.ok() && IsLockedByAnother(file->get(), LOCK_SH);
}

absl::StatusOr<Recovery> RecoverStep(const Folder& folder, const RecoveryOptions& options) {
  absl::StatusOr<UniqueFd> file = folder.OpenFile(kJournalFileName, O_RDWR);
  if (absl::IsNotFound(file.status())) return Recovery{.outcome = Outcome::kNoJournal};
  if (!file.ok()) return file.status();
  if (IsLockedByAnother(file->get(), LOCK_EX)) return Recovery{.outcome = Outcome::kInUse};
  if (IsBlank(file->get())) {
    if (absl::Status status = RemoveLeftovers(folder); !status.ok()) return status;
    folder.RemoveFile(kJournalFileName);
    return Recovery{.outcome = Outcome::kBlank};
  }
  const absl::StatusOr<Journal> journal = Journal::Load(*std::move(file));
  if (!journal.ok()) return journal.status();
  if (absl::Status status = RemoveLeftovers(folder); !status.ok()) return status;
  absl::StatusOr<Recovery> recovery = Rebuild(*journal, folder, options);
  if (recovery.ok() && !options.keeps_journal) folder.RemoveFile(kJournalFileName);
  return recovery;
}

}  // namespace tensortap
