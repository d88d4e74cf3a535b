// The folder of one step on one rank: its journal, its files and its manifest.
//
// Whatever fails is tried again by the next Publish, making the folder included.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_DAEMON_SINKS_STEP_OUTPUT_H_
#define TENSORTAP_DAEMON_SINKS_STEP_OUTPUT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "daemon/journal/journal.h"
#include "daemon/sinks/atomic_file.h"
#include "daemon/sinks/folder.h"
#include "daemon/sinks/manifest.h"
#include "daemon/sinks/spare_journal.h"
#include "daemon/sinks/stitcher.h"
#include "daemon/sinks/tensor_files.h"

namespace tensortap {

struct DumpHeader {
  std::string task;
  std::string level;
  std::string framework;
  bool saves_tensors = false;
};

// What one step leaves for the next to reuse.
struct JournalRemains {
  std::string buffer;
  std::unique_ptr<SpareJournal> file;
  std::uint32_t times_reused = 0;
};

class StepOutput {
 public:
  struct Options {
    DumpHeader header;
    std::function<absl::StatusOr<Folder>()> make_folder;
    std::function<void()> keep_alive;  // Called often during long work.
    JournalRemains remains;
  };

  // Touches no file yet.
  explicit StepOutput(Options options);
  StepOutput(const StepOutput&) = delete;
  StepOutput& operator=(const StepOutput&) = delete;
  ~StepOutput() = default;

  Journal& journal() { return journal_; }
  TensorFiles& tensors() { return tensors_; }
  // Null until Publish has made it.
  [[nodiscard]] const Folder* folder() const { return folder_ ? &*folder_ : nullptr; }
  [[nodiscard]] const std::function<void()>& keep_alive() const { return options_.keep_alive; }

  // Writes the journal's new pieces to its file.
  absl::Status Commit();

  // Brings the files and the manifest up to date, writing only those that would change. It adds
  // what it knows itself to `manifest`.
  absl::Status Publish(Manifest manifest);

  // Leaves only the step's results in the folder, and the journal if the files lag behind it. It
  // frees no pages; destruction does. `root` is the dump path.
  JournalRemains End(const Folder& root);

  // Whether the folder's manifest says so.
  [[nodiscard]] bool is_complete() const {
    return manifest_says_complete_ && !manifest_text_.empty();
  }

  void ReleaseRetiredFiles() { retired_.clear(); }

 private:
  absl::Status Prepare();
  absl::Status StitchIfStale();
  absl::Status WriteManifest(const Manifest& manifest);

  Options options_;
  std::optional<Folder> folder_;
  Journal journal_;
  TensorFiles tensors_;
  RetiredFiles retired_;

  StitchedFiles stitched_;
  std::uint64_t stitched_journal_size_ = 0;
  std::string manifest_text_;
  bool manifest_says_complete_ = false;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SINKS_STEP_OUTPUT_H_
