#include "common/recovery/verify_step.h"

#include <algorithm>
#include <filesystem>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "common/formats/dump/tensor_files.h"
#include "common/formats/journal/journal.h"
#include "common/formats/manifest/manifest.h"
#include "common/formats/manifest/stored_manifest.h"
#include "common/recovery/dump_tree.h"
#include "common/recovery/file_checks.h"
#include "common/recovery/lost_writes.h"
#include "common/recovery/recover_step.h"

namespace tensortap {
namespace {

using State = StepVerdict::State;

constexpr std::uint64_t kMaxListedTensors = 10;

void Note(StepVerdict& verdict, State state, std::string_view finding) {
  verdict.state = std::max(verdict.state, state);
  verdict.findings.emplace_back(finding);
}

void CheckPlace(const Folder& folder, const StoredManifest& manifest, StepVerdict& verdict) {
  const std::filesystem::path path = folder.path();
  const std::string place = absl::StrCat("/step", manifest.step, "/rank",
                                         manifest.rank ? absl::StrCat(*manifest.rank) : "");
  if (IsRankFolderPath(path) && !folder.path().ends_with(place)) {
    Note(verdict, State::kDamaged, absl::StrCat("The manifest is that of ", place.substr(1)));
  }
}

void CheckTensors(const Folder& folder, const StoredManifest& manifest, StepVerdict& verdict) {
  const absl::StatusOr<Folder> tensors = folder.OpenFolder(kTensorFolderName);
  std::uint64_t may_lack = 0;
  for (const StoredManifest::Gap& gap : manifest.missing) {
    if (gap.reason == kGapTensorFiles) may_lack += gap.count;
  }
  std::uint64_t faults = 0;
  const auto check = [&](const std::string& name) {
    const absl::Status status =
        tensors.ok() ? CheckTensorFile(*tensors, name) : absl::NotFoundError(name + " is missing");
    if (absl::IsNotFound(status) && may_lack != 0) {
      --may_lack;
    } else if (!status.ok() && ++faults <= kMaxListedTensors) {
      Note(verdict, State::kDamaged, status.message());
    }
  };
  const absl::Status status = ForEachTensorName(folder, manifest.files, check);
  if (!status.ok()) Note(verdict, State::kDamaged, status.message());
  if (faults > kMaxListedTensors) {
    Note(verdict, State::kDamaged,
         absl::StrCat(faults - kMaxListedTensors, " more tensor files are missing or damaged"));
  }
}

}  // namespace

StepVerdict VerifyStep(const Folder& folder) {
  StepVerdict verdict;
  if (IsJournalInUse(folder)) {
    Note(verdict, State::kOpen, "A daemon is writing it");
    return verdict;
  }
  if (folder.Has(kJournalFileName) || MayHaveLostWrites(folder)) {
    Note(verdict, State::kUnrecovered, "Its journal is still there. Run `tensortap recover`");
    return verdict;
  }
  const absl::StatusOr<StoredManifest> manifest = ReadStoredManifest(folder);
  if (absl::IsNotFound(manifest.status()) && folder.TotalBytes() == 0) {
    Note(verdict, State::kIncomplete, "Nothing of this step was written");
  } else if (absl::IsNotFound(manifest.status())) {
    Note(verdict, State::kDamaged, "There is no manifest.json to check the files against");
  } else if (!manifest.ok()) {
    Note(verdict, State::kDamaged, manifest.status().message());
  }
  if (!manifest.ok()) return verdict;

  verdict.records = manifest->records;
  verdict.unwritten_steps = manifest->unwritten_steps;
  for (const FileSummary& file : manifest->files) {
    const absl::Status status = CheckListedFile(folder, file);
    if (!status.ok()) Note(verdict, State::kDamaged, status.message());
  }
  if (verdict.state == State::kWhole && !manifest->files.empty()) {
    CheckTensors(folder, *manifest, verdict);
  }
  CheckPlace(folder, *manifest, verdict);
  for (const StoredManifest::Gap& gap : manifest->missing) {
    Note(verdict, State::kIncomplete,
         absl::StrCat(gap.reason, gap.count == 0 ? "" : absl::StrCat(" (", gap.count, ")"), ": ",
                      gap.detail));
  }
  return verdict;
}

}  // namespace tensortap
