#include "common/recovery/recover_step.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/file_io.h"
#include "common/formats/dump/inherited_tensors.h"
#include "common/formats/dump/tensor_files.h"
#include "common/formats/journal/journal.h"
#include "common/formats/journal/stitcher.h"
#include "common/formats/manifest/stored_manifest.h"
#include "common/recovery/dump_tree.h"
#include "common/recovery/file_checks.h"
#include "common/recovery/lost_writes.h"

namespace tensortap {
namespace {

using Outcome = Recovery::Outcome;

constexpr std::size_t kMaxExamples = 10;

bool IsLockedByAnother(int file, int lock) {
  return flock(file, lock | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

// After a power cut a file may have its size but only zeros.
bool IsBlank(int journal) {
  std::string first(1, '\0');
  const int error = ReadAt(journal, 0, first);
  // Format 1 also allows a "-" here, which marks a reused file that its step had yet to write to.
  return error == ENODATA || (error == 0 && (first == "-" || first.front() == 0));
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

// Returns the folder's manifest if there is one and the files match it.
absl::StatusOr<std::optional<StoredManifest>> ReadVerifiedManifest(const Folder& folder) {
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

// Returns how many records the journal must hold for rebuilding to be worthwhile. On a tie the
// files are kept, unless their manifest says that they were behind.
std::uint64_t MinRecordsToRebuild(const StoredManifest& manifest) {
  const bool lags = manifest.HasGap(kGapInProgress) || manifest.HasGap(kGapWriteError);
  return manifest.records + (lags ? 0 : 1);
}

absl::Status NoteMissingTensors(const Folder& folder, const StitchedFiles& stitched,
                                ManifestDraft& draft) {
  if (!folder.Has(kTensorFolderName)) return absl::OkStatus();
  const absl::StatusOr<Folder> tensors = folder.OpenFolder(kTensorFolderName);
  if (!tensors.ok()) return tensors.status();
  Gap gap{.reason = kGapTensorFiles, .detail = "The elements of these tensors were not written."};
  absl::Status status = ForEachTensorName(folder, stitched.files, [&](const std::string& name) {
    if (!tensors->Has(name) && ++gap.count <= kMaxExamples) gap.examples.push_back(name);
  });
  draft.RemoveGaps(kGapTensorFiles);
  if (gap.count != 0) draft.AddGap(gap);
  return status;
}

absl::StatusOr<Recovery> Rebuild(const Journal& journal, const Piece& manifest,
                                 const std::optional<StoredManifest>& earlier, const Folder& folder,
                                 const RecoveryOptions& options) {
  std::optional<ManifestDraft> draft = ManifestDraft::FromLines(manifest.text);
  if (!draft) return absl::DataLossError("the journal is damaged from its start");

  const bool is_over = manifest.number == kStepIsOver;
  const bool must_improve_files = earlier.has_value() && !is_over && !options.is_known_incomplete;
  RetiredFiles retired;
  const absl::StatusOr<StitchedFiles> stitched =
      Stitch(journal, folder, retired, options.keep_alive,
             must_improve_files ? MinRecordsToRebuild(*earlier) : 0);
  if (must_improve_files && absl::IsAborted(stitched.status())) {
    return Recovery{.outcome = Outcome::kFilesKept, .records = earlier->records};
  }
  if (!stitched.ok()) return stitched.status();

  absl::Status status;
  if (!is_over) {
    draft->RemoveGaps(kGapInProgress);
    draft->AddGap(options.cause);
    status = NoteMissingTensors(folder, *stitched, *draft);
  }
  if (status.ok()) status = WriteFileAtomically(folder, kManifestName, draft->Format(*stitched));
  if (!status.ok()) return status;
  return Recovery{.outcome = Outcome::kRebuilt, .records = stitched->records};
}

// Returns whether a journal's manifest is that of the step in `folder`. Journal files have been
// reused between steps, so after a power cut one may still hold an earlier step.
bool IsOfThisStep(const Piece& manifest, const Folder& folder) {
  for (const std::string_view line : absl::StrSplit(manifest.text, '\n')) {
    if (!line.starts_with('s')) continue;
    const std::filesystem::path path = folder.path();
    return !IsRankFolderPath(path) ||
           path.parent_path().filename() == absl::StrCat("step", line.substr(1));
  }
  return false;
}

// Holds what could be read of a step's journal.
struct JournalContents {
  std::optional<Journal> journal;  // This is empty if the file holds nothing of the step.
  std::string manifest;
  std::uint32_t manifest_number = 0;
  bool may_have_lost_writes = true;
};

absl::StatusOr<JournalContents> ReadJournalContents(int file, bool has_ended,
                                                    const Folder& folder) {
  if (IsBlank(file)) return JournalContents{};
  absl::StatusOr<Journal> journal = Journal::Load(UniqueFd(fcntl(file, F_DUPFD_CLOEXEC, 0)));
  if (has_ended && absl::IsDataLoss(journal.status())) return JournalContents{};
  if (!journal.ok()) return journal.status();
  std::string scratch;
  const std::optional<std::uint64_t> offset = journal->index().manifest;
  const absl::StatusOr<Piece> piece =
      offset ? journal->Read(*offset, scratch) : Piece{.kind = PieceKind::kManifest};
  if (!piece.ok()) return piece.status();

  const bool is_of_another_boot = IsOfAnotherBoot(*journal, has_ended);
  if (is_of_another_boot && !IsOfThisStep(*piece, folder)) return JournalContents{};
  JournalContents contents;
  contents.manifest = piece->text;
  contents.manifest_number = piece->number;
  contents.may_have_lost_writes = is_of_another_boot;
  contents.journal = *std::move(journal);
  return contents;
}

// Marks the step as incomplete after a possible power cut. Files that look complete may be those of
// an earlier stop(), or may lack data that no checksum covers.
absl::Status NoteLostWrites(const Folder& folder, bool is_over) {
  const absl::StatusOr<bool> is_doubtful =
      is_over ? HasFilesWithoutChecksums(folder) : absl::StatusOr<bool>(true);
  if (!is_doubtful.ok() || !*is_doubtful) return is_doubtful.status();
  return MarkIncomplete(
      folder, {.reason = kGapCutShort,
               .detail = "The machine may have gone down before this step was synced to the disk, "
                         "so records or the contents of tensor files may be missing."});
}

// A power cut can leave a file's name without its data, which readers would take for damage.
void RemoveEmptyFiles(const Folder& folder) {
  for (const std::string& name : folder.List().value_or(std::vector<std::string>())) {
    struct stat info{};
    if (name.ends_with(".json") && fstatat(folder.fd(), name.c_str(), &info, 0) == 0 &&
        info.st_size == 0) {
      folder.RemoveFile(name);
    }
  }
}

absl::StatusOr<Recovery> RecoverFiles(int file, bool has_ended, const Folder& folder,
                                      const RecoveryOptions& options) {
  const absl::StatusOr<JournalContents> contents = ReadJournalContents(file, has_ended, folder);
  if (!contents.ok()) return contents.status();
  if (absl::Status status = RemoveLeftovers(folder); !status.ok()) return status;
  const absl::StatusOr<std::optional<StoredManifest>> earlier = ReadVerifiedManifest(folder);
  if (!earlier.ok()) return earlier.status();

  absl::StatusOr<Recovery> recovery = Recovery{.outcome = Outcome::kBlank};
  if (has_ended && earlier->has_value()) {
    recovery = Recovery{.outcome = Outcome::kFilesKept, .records = (*earlier)->records};
  } else if (contents->journal) {
    const Piece manifest{.kind = PieceKind::kManifest,
                         .number = contents->manifest_number,
                         .text = contents->manifest};
    recovery = Rebuild(*contents->journal, manifest, *earlier, folder, options);
  } else {
    RemoveEmptyFiles(folder);
  }
  if (!recovery.ok() || !contents->may_have_lost_writes) return recovery;
  const absl::Status status =
      NoteLostWrites(folder, has_ended || contents->manifest_number == kStepIsOver);
  return status.ok() ? recovery : absl::StatusOr<Recovery>(status);
}

}  // namespace

bool IsJournalInUse(const Folder& folder) {
  const absl::StatusOr<UniqueFd> file = folder.OpenFile(kJournalFileName, O_RDONLY);
  return file.ok() && IsLockedByAnother(file->get(), LOCK_SH);
}

absl::StatusOr<Recovery> RecoverStep(const Folder& step, const RecoveryOptions& options) {
  absl::StatusOr<UniqueFd> file = step.OpenFile(kJournalFileName, O_RDWR);
  const bool has_ended = absl::IsNotFound(file.status());
  if (has_ended) file = OpenUnsyncedJournal(step, O_RDWR);
  if (absl::IsNotFound(file.status())) return Recovery{.outcome = Outcome::kNoJournal};
  if (!file.ok()) return file.status();
  if (IsLockedByAnother(file->get(), LOCK_EX)) {
    return Recovery{.outcome = has_ended ? Outcome::kNoJournal : Outcome::kInUse};
  }
  // The journal's mode shows the umask of the job, which the new files follow too.
  struct stat info{};
  if (fstat(file->get(), &info) != 0) return step.Error(errno, "read", kJournalFileName);
  const absl::StatusOr<Folder> folder =
      step.ReopenFor({.umask = ~info.st_mode, .unsynced = step.writer().unsynced});
  if (!folder.ok()) return folder.status();
  // If the power fails now, the journal must outlast the files that are replaced.
  if (!options.keeps_journal && fsync(file->get()) != 0) {
    return step.Error(errno, "sync", kJournalFileName);
  }

  absl::StatusOr<Recovery> recovery = RecoverFiles(file->get(), has_ended, *folder, options);
  if (!recovery.ok() || options.keeps_journal) return recovery;
  if (absl::Status status = SyncStep(*folder); !status.ok()) return status;
  RemoveJournals(*folder);
  return recovery;
}

}  // namespace tensortap
