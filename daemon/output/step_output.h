// The folder of one step on one rank: its journal, its files and its manifest.
//
// Whatever fails is tried again by the next Publish, making the folder included.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_DAEMON_OUTPUT_STEP_OUTPUT_H_
#define TENSORTAP_DAEMON_OUTPUT_STEP_OUTPUT_H_

#include <cstdint>
#include <functional>
#include <memory>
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
#include "common/formats/journal/spare_journal.h"
#include "common/formats/journal/stitcher.h"
#include "common/formats/manifest/manifest.h"

namespace tensortap {

struct DumpHeader {
  std::string task;
  std::string level;
  std::string framework;
  bool saves_tensors = false;
};

class StepSyncer;

class StepOutput {
 public:
  struct Options {
    DumpHeader header;
    std::function<absl::StatusOr<Folder>()> make_folder;
    std::function<void()> keep_alive;  // Called often during long work.
    std::string journal_buffer;
    std::unique_ptr<SpareJournal> spare_journal = {};
    // Set if a daemon that died had begun the step, to the payloads that are to be replayed. The
    // files that it left stay as they are until EndReplay.
    std::optional<absl::flat_hash_set<std::uint64_t>> replayed_payloads = {};
    // If not 0, the step is held in memory, up to that size, and no file is touched until Release.
    std::uint64_t held_bytes = 0;
    // Called once the folder is made, for the manifest's `previous_step`.
    std::function<std::optional<std::int64_t>()> find_previous_step = {};
  };

  // Touches no file yet.
  explicit StepOutput(Options options);
  StepOutput(const StepOutput&) = delete;
  StepOutput& operator=(const StepOutput&) = delete;
  ~StepOutput() = default;

  Journal& journal() { return journal_; }
  TensorFiles& tensors() { return tensors_; }
  InheritedTensors& inherited_tensors() { return inherited_; }
  // Null until Publish has made it.
  [[nodiscard]] const Folder* folder() const { return folder_ ? &*folder_ : nullptr; }
  [[nodiscard]] const std::function<void()>& keep_alive() const { return options_.keep_alive; }

  // A record that is being written gives the payload this file name.
  void ClaimTensor(std::uint64_t payload, const std::string& name) {
    if (!inherited_.Claim(payload, name)) tensors_.Claim(payload, name);
  }

  // The journal has caught up with that of the daemon that died, and takes its place.
  void EndReplay();

  // Writes the journal's new pieces to its file.
  absl::Status Commit();

  // For idle moments: shortens the next Publish.
  void WarmUp();

  // Brings the files and the manifest up to date, writing only those that would change. It adds
  // what it knows itself to `manifest`.
  absl::Status Publish(Manifest manifest);

  [[nodiscard]] bool is_held() const { return held_manifest_.has_value(); }
  // Does the last Publish that was held back, and lets later ones through. `cause` is for the
  // manifest. After a failure it may be called again.
  absl::Status Release(std::string cause);

  // For a held step that the disk has no room for: its files will be empty, and `gap` says why.
  void DiscardHeldRecords(const Gap& gap);

  // Leaves only the step's results in the folder, and the journal if they lag behind it. Otherwise
  // `syncer` gets the journal. It frees no pages; destruction does. `root` is the dump path.
  std::string End(const Folder& root, StepSyncer& syncer);

  // Whether the folder's manifest says so, or would.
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
  std::uint32_t salt_;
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

#endif  // TENSORTAP_DAEMON_OUTPUT_STEP_OUTPUT_H_
