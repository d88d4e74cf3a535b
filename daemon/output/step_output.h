// The folder of one step on one rank: its journal, its files and its manifest.
//
// Whatever fails is tried again by the next Publish, making the folder included.
//
// Threading: one caller at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/files/atomic_file.h"
#include "common/files/folder.h"
#include "common/formats/dump/inherited_tensors.h"
#include "common/formats/dump/tensor_files.h"
#include "common/formats/journal/journal.h"
#include "common/formats/journal/stitcher.h"
#include "common/formats/manifest/manifest.h"

namespace tensortap {

struct DumpHeader {
  std::string task;
  std::string level;
  std::string framework;
  bool saves_tensors = false;
  bool omits_extra_info = false;
};

class StepSyncer;

class StepOutput {
 public:
  struct Options {
    DumpHeader header;
    std::function<absl::StatusOr<Folder>()> make_folder;
    std::function<void()> keep_alive;  // It is called often during slow work.
    std::string journal_buffer;
    // If a daemon that died had begun the step, this lists the payloads that are to be replayed.
    // The files that the dead daemon left stay as they are until EndReplay.
    std::optional<absl::flat_hash_set<std::uint64_t>> replayed_payloads = {};
    // If this is not 0, the step is held in memory up to this size, and no file is touched until
    // Release.
    std::uint64_t held_bytes = 0;
    // It is called once the folder is made, and returns the manifest's `previous_step`.
    std::function<std::optional<std::int64_t>()> find_previous_step = {};
  };

  // The constructor touches no file.
  explicit StepOutput(Options options);
  StepOutput(const StepOutput&) = delete;
  StepOutput& operator=(const StepOutput&) = delete;
  ~StepOutput() = default;

  Journal& journal() { return journal_; }
  TensorFiles& tensors() { return tensors_; }
  InheritedTensors& inherited_tensors() { return inherited_; }
  // Returns null until Publish has made the folder.
  [[nodiscard]] const Folder* folder() const { return folder_ ? &*folder_ : nullptr; }
  [[nodiscard]] const std::function<void()>& keep_alive() const { return options_.keep_alive; }

  // Gives a saved tensor the file name under which a record refers to it.
  void ClaimTensor(std::uint64_t payload, const std::string& name) {
    if (!inherited_.Claim(payload, name)) tensors_.Claim(payload, name);
  }

  // Replaces the dead daemon's journal with this one. Call it when the replay has caught up.
  void EndReplay();

  // Writes the journal's new pieces to its file.
  absl::Status Commit();

  // Prepares pages for the step's files, which shortens the next Publish. Call it in idle moments.
  void WarmUp();

  // Brings the files and the manifest up to date, writing only those that would change. It adds
  // what it knows itself to `manifest`.
  absl::Status Publish(Manifest manifest);

  [[nodiscard]] bool is_held() const { return held_manifest_.has_value(); }
  // Writes a held step as of the last Publish, and lets later calls of Publish write too. `cause`
  // goes into the manifest. After a failure it may be called again.
  absl::Status Release(std::string cause);

  // Empties a held step that the disk has no room for. Its manifest will give `gap` as the reason.
  void DiscardHeldRecords(const Gap& gap);

  // Removes the temporary files, and returns the journal's buffer for reuse. If the step's files
  // are up to date, `syncer` takes the journal; otherwise the journal stays for `tensortap
  // recover`. `root` is the dump path.
  std::string End(const Folder& root, StepSyncer& syncer);

  // Returns whether the manifest says that the step is complete, or would say so if it were
  // written.
  [[nodiscard]] bool is_complete() const {
    if (held_manifest_) return held_manifest_->missing.empty();
    return manifest_says_complete_ && !manifest_text_.empty();
  }

  void ReleaseRetiredFiles() { retired_.clear(); }

 private:
  absl::Status Write(Manifest manifest);
  absl::Status Prepare();
  absl::Status OpenJournalFile();
  void JournalManifest(const ManifestDraft& draft, bool step_is_over);
  absl::Status StitchIfStale();
  absl::Status WriteManifest(const ManifestDraft& draft);

  Options options_;
  std::optional<Folder> folder_;
  Journal journal_;
  TensorFiles tensors_;
  InheritedTensors inherited_;
  RetiredFiles retired_;
  WarmFiles warm_;
  bool is_replaying_;
  std::optional<Manifest> held_manifest_;
  std::string flight_cause_;
  std::optional<std::int64_t> previous_step_;

  StitchedFiles stitched_;
  std::uint64_t stitched_journal_size_ = 0;
  std::string journalled_manifest_;
  bool is_published_ = false;  // The last Publish wrote all that it had to.
  std::string manifest_text_;
  bool manifest_says_complete_ = false;
};

}  // namespace tensortap
