#include "daemon/output/step_output.h"

#include <fcntl.h>
#include <sys/file.h>

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/formats/journal/unsynced_journal.h"
#include "common/formats/json/json_text.h"
#include "daemon/output/step_syncer.h"

namespace tensortap {
namespace {

constexpr char kReplayedJournalName[] = ".journal.new";

std::uint32_t LayoutOf(const DumpHeader& header) {
  if (header.level == "debug") return kDebugLayout;
  return header.omits_extra_info ? kLayoutWithoutContext : 0;
}

std::string FormatHeader(const DumpHeader& header, const Folder& folder) {
  return absl::StrCat(
      R"("task":)", Quoted(header.task), R"(,"level":)", Quoted(header.level), R"(,"framework":)",
      Quoted(header.framework), R"(,"dump_data_dir":)",
      header.saves_tensors ? Quoted(absl::StrCat(folder.path(), "/", kTensorFolderName)) : "null");
}

}  // namespace

StepOutput::StepOutput(Options options)
    : options_(std::move(options)),
      journal_(std::move(options_.journal_buffer)),
      is_replaying_(options_.replayed_payloads.has_value()) {
  if (options_.held_bytes == 0) return;
  held_manifest_.emplace();
  journal_.HoldInMemory(options_.held_bytes);
}

absl::Status StepOutput::Prepare() {
  if (journal_.has_file()) return absl::OkStatus();
  if (!folder_) {
    absl::StatusOr<Folder> folder = options_.make_folder();
    if (!folder.ok()) return folder.status();
    folder_ = *std::move(folder);
    if (options_.find_previous_step) previous_step_ = options_.find_previous_step();
    if (options_.replayed_payloads) {
      for (const std::string& name : folder_->List().value_or(std::vector<std::string>())) {
        if (IsUnfinishedFileName(name)) folder_->RemoveFile(name);
      }
      inherited_.Open(*folder_, *options_.replayed_payloads);
    }
    journal_.Append({.kind = PieceKind::kHeader,
                     .key = BootId(),
                     .number = LayoutOf(options_.header),
                     .text = FormatHeader(options_.header, *folder_)});
  }
  if (options_.header.saves_tensors) {
    if (absl::Status status = tensors_.Open(*folder_); !status.ok()) return status;
  }
  return OpenJournalFile();
}

absl::Status StepOutput::OpenJournalFile() {
  const char* const name = is_replaying_ ? kReplayedJournalName : kJournalFileName;
  if (options_.replayed_payloads) folder_->RemoveFile(name);
  absl::StatusOr<UniqueFd> file = folder_->OpenFile(name, O_RDWR | O_CREAT | O_EXCL);
  if (!file.ok()) return file.status();
  // The lock keeps `tensortap recover` away. On a file system without locks the journal stays
  // unlocked.
  flock(file->get(), LOCK_EX | LOCK_NB);
  journal_.SetFile(*std::move(file));
  return absl::OkStatus();
}

void StepOutput::EndReplay() {
  if (!std::exchange(is_replaying_, false) || !folder_) return;
  inherited_.EndReplay();
  journal_.Commit().IgnoreError();
  folder_->Move(kReplayedJournalName, *folder_, kJournalFileName).IgnoreError();
}

absl::Status StepOutput::Commit() {
  const absl::Status status = journal_.Commit();
  // Publish has already said why there is no file.
  if (status.ok() || !journal_.has_file()) return absl::OkStatus();
  warm_.GiveUp();  // The journal needs the disk's room more than the prepared files do.
  return {status.code(), absl::StrCat(status.message(), ", in ", folder_->path())};
}

void StepOutput::WarmUp() {
  if (!folder_ || is_replaying_) return;
  journal_.KeepLongerTail();
  warm_.GrowFor(journal_, *folder_);
}

absl::Status StepOutput::Publish(Manifest manifest) {
  if (!is_held()) return Write(std::move(manifest));
  held_manifest_ = std::move(manifest);
  return absl::OkStatus();
}

absl::Status StepOutput::Release(std::string cause) {
  if (!held_manifest_) return absl::OkStatus();
  flight_cause_ = std::move(cause);
  absl::Status status = Write(*held_manifest_);
  // An open step stops being held even after a failure, since each later Publish tries again.
  if (status.ok() || !held_manifest_->step_is_over) held_manifest_.reset();
  return status;
}

void StepOutput::DiscardHeldRecords(const Gap& gap) {
  if (!held_manifest_ || folder_) return;
  journal_ = Journal();
  held_manifest_->missing.push_back(gap);
}

absl::Status StepOutput::Write(Manifest manifest) {
  manifest.flight = flight_cause_;
  absl::Status status = Prepare();
  if (!folder_) return status;
  manifest.previous_step = previous_step_;
  if (std::optional<Gap> gap = tensors_.Missing()) manifest.missing.push_back(*std::move(gap));
  ManifestDraft draft(manifest);
  JournalManifest(draft, manifest.step_is_over);
  if (is_replaying_) return status;
  // What the journal's file lacks is still in memory, so the files may be whole all the same.
  journal_.Commit().IgnoreError();
  if (const absl::Status stitched = StitchIfStale(); !stitched.ok()) {
    draft.AddGap(
        {.reason = kGapWriteError,
         .detail = absl::StrCat("The files lack the latest records: ", stitched.message())});
    status.Update(stitched);
  }
  status.Update(WriteManifest(draft));
  is_published_ = status.ok();
  return status;
}

void StepOutput::JournalManifest(const ManifestDraft& draft, bool step_is_over) {
  std::string lines = draft.ToLines();
  if (lines == journalled_manifest_ && !step_is_over) return;
  const bool is_stitched = stitched_journal_size_ == journal_.size();
  if (journal_.Append({.kind = PieceKind::kManifest,
                       .number = step_is_over ? kStepIsOver : 0,
                       .text = lines})) {
    journalled_manifest_ = std::move(lines);
  }
  if (is_stitched) stitched_journal_size_ = journal_.size();
}

absl::Status StepOutput::StitchIfStale() {
  if (stitched_journal_size_ == journal_.size()) return absl::OkStatus();
  absl::StatusOr<StitchedFiles> stitched =
      Stitch(journal_, *folder_, retired_, options_.keep_alive, /*min_records=*/0, &warm_);
  if (!stitched.ok()) return stitched.status();
  stitched_ = *std::move(stitched);
  stitched_journal_size_ = journal_.size();
  return absl::OkStatus();
}

absl::Status StepOutput::WriteManifest(const ManifestDraft& draft) {
  std::string text = draft.Format(stitched_);
  if (text == manifest_text_) return absl::OkStatus();
  AtomicFile file(*folder_, kManifestName);
  file.Append(text);
  absl::Status status = file.Finish();
  if (status.ok()) status = file.Publish(retired_);
  if (status.ok()) {
    manifest_text_ = std::move(text);
    manifest_says_complete_ = draft.is_complete();
  } else if (manifest_says_complete_) {
    // The old manifest says that the step is complete, which is no longer true, so it is removed.
    folder_->RemoveFile(kManifestName);
    manifest_text_.clear();
  }
  return status;
}

std::string StepOutput::End(const Folder& root, StepSyncer& syncer) {
  tensors_.DiscardLeftovers();
  if (is_published_ && stitched_journal_size_ == journal_.size()) {
    syncer.RetireJournal(root, *folder_, journal_.TakeFile());
    if (options_.replayed_payloads) folder_->RemoveFile(kReplayedJournalName);
  } else if (journal_.has_file()) {
    folder_->NoteWritten(kJournalFileName);
  }
  return journal_.TakeBuffer();
}

}  // namespace tensortap
