#include "daemon/sinks/step_output.h"

#include <fcntl.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/sinks/json_text.h"

namespace tensortap {
namespace {

constexpr char kManifestName[] = "manifest.json";
// A smaller journal isn't worth keeping for the next step, and a larger takes too much room.
constexpr std::uint64_t kMinSpareBytes = std::uint64_t{1} << 20;
constexpr std::uint64_t kMaxSpareBytes = std::uint64_t{256} << 20;

std::string FormatHeader(const DumpHeader& header, const Folder& folder) {
  return absl::StrCat(
      R"("task":)", Quoted(header.task), R"(,"level":)", Quoted(header.level), R"(,"framework":)",
      Quoted(header.framework), R"(,"dump_data_dir":)",
      header.saves_tensors ? Quoted(absl::StrCat(folder.path(), "/", kTensorFolderName)) : "null");
}

}  // namespace

StepOutput::StepOutput(Options options)
    : options_(std::move(options)),
      journal_(std::move(options_.remains.buffer), options_.remains.times_reused) {}

absl::Status StepOutput::Prepare() {
  if (journal_.has_file()) return absl::OkStatus();
  if (!folder_) {
    absl::StatusOr<Folder> folder = options_.make_folder();
    if (!folder.ok()) return folder.status();
    folder_ = *std::move(folder);
    journal_.Append({.kind = PieceKind::kHeader,
                     .number = options_.header.level == "debug" ? kDebugLayout : 0,
                     .text = FormatHeader(options_.header, *folder_)});
  }
  if (options_.header.saves_tensors) {
    if (absl::Status status = tensors_.Open(*folder_); !status.ok()) return status;
  }
  if (const std::unique_ptr<SpareJournal> spare = std::move(options_.remains.file)) {
    journal_.SetFile(spare->MoveTo(*folder_));
    if (journal_.has_file()) return absl::OkStatus();
  }
  absl::StatusOr<UniqueFd> file = folder_->OpenFile(kJournalFileName, O_RDWR | O_CREAT | O_EXCL);
  if (!file.ok()) return file.status();
  journal_.SetFile(*std::move(file));
  return absl::OkStatus();
}

absl::Status StepOutput::Commit() {
  const absl::Status status = journal_.Commit();
  // Publish has already said why there is no file.
  if (status.ok() || !journal_.has_file()) return absl::OkStatus();
  return {status.code(), absl::StrCat(status.message(), ", in ", folder_->path())};
}

absl::Status StepOutput::Publish(Manifest manifest) {
  absl::Status status = Prepare();
  if (!folder_) return status;
  // What the journal's file lacks is still in memory, so the files may be whole all the same.
  journal_.Commit().IgnoreError();
  if (const absl::Status stitched = StitchIfStale(); !stitched.ok()) {
    manifest.missing.push_back(
        {.reason = kGapWriteError,
         .detail = absl::StrCat("The files lack the latest records: ", stitched.message())});
    status.Update(stitched);
  }
  if (std::optional<Gap> gap = tensors_.Missing()) manifest.missing.push_back(*std::move(gap));
  manifest.stitched = stitched_;
  status.Update(WriteManifest(manifest));
  return status;
}

absl::Status StepOutput::StitchIfStale() {
  if (stitched_journal_size_ == journal_.size()) return absl::OkStatus();
  absl::StatusOr<StitchedFiles> stitched =
      Stitch(journal_, *folder_, retired_, options_.keep_alive);
  if (!stitched.ok()) return stitched.status();
  stitched_ = *std::move(stitched);
  stitched_journal_size_ = journal_.size();
  return absl::OkStatus();
}

absl::Status StepOutput::WriteManifest(const Manifest& manifest) {
  std::string text = FormatManifest(manifest);
  if (text == manifest_text_) return absl::OkStatus();
  AtomicFile file(*folder_, kManifestName);
  file.Append(text);
  absl::Status status = file.Finish();
  if (status.ok()) status = file.Publish(retired_);
  if (status.ok()) {
    manifest_text_ = std::move(text);
    manifest_says_complete_ = manifest.missing.empty();
  } else if (manifest_says_complete_) {
    // No manifest is better than one that is wrongly reassuring.
    folder_->RemoveFile(kManifestName);
    manifest_text_.clear();
  }
  return status;
}

JournalRemains StepOutput::End(const Folder& root) {
  tensors_.DiscardLeftovers();
  JournalRemains remains;
  if (folder_ && stitched_journal_size_ == journal_.size()) {
    if (journal_.size() >= kMinSpareBytes && journal_.size() <= kMaxSpareBytes) {
      remains.file = SpareJournal::SetAside(*folder_, root, journal_.TakeFile());
    }
    folder_->RemoveFile(kJournalFileName);
  }
  if (remains.file != nullptr) remains.times_reused = options_.remains.times_reused + 1;
  remains.buffer = journal_.TakeBuffer();
  return remains;
}

}  // namespace tensortap
