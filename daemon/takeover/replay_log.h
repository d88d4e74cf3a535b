// Holds what the successor of a dead daemon needs in order to continue with a ring: the
// definitions, a checkpoint from between two steps, and the records since.
//
// The log is a sparse memfd that the link holds. So it lasts as long as the trainer does, and a
// full disk or a deleted dump can't hurt it. Tensors' elements are left out, because they are in
// their files.
//
// Invariants:
//  1. Only the head says which bytes are valid. It is written last, and in one piece.
//  2. The ring is released no further than the head's cursor, or the log is invalidated.
//  3. Like the ring, it is untrusted: replayed records pass the same checks.
//
// Threading: one caller at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/libc/unique_fd.h"
#include "daemon/ring/ring_reader.h"
#include "proto/abi/records.h"

namespace tensortap {

// The log keeps this in place of a kPayloadChunk and its elements.
struct LoggedChunk {
  PayloadChunkRecord chunk;
  std::uint64_t element_bytes;
};

class ReplayLog {
 public:
  // A step whose records take more than this can't be replayed.
  static constexpr std::uint64_t kMaxStepBytes = std::uint64_t{128} << 20;

  using Visitor = std::function<absl::Status(RecordKind, std::string_view)>;

  // If `file` is not a memfd, the log keeps nothing.
  static std::unique_ptr<ReplayLog> Create(UniqueFd file);
  // FailedPrecondition: the log was invalidated, is malformed, or is of another version.
  static absl::StatusOr<std::unique_ptr<ReplayLog>> Load(UniqueFd file);

  [[nodiscard]] bool is_kept() const { return file_.valid(); }
  // Returns a random number that is the same for each daemon that has this log.
  [[nodiscard]] std::uint64_t id() const { return head_.id; }

  // ---- Writing. After a failure the log is invalid, and no daemon can take over.

  void Add(const RingRecord& record);
  // Makes the added records visible to a successor, which would go on from the ring's position.
  void Commit(const RingReader& ring);
  // Replaces the records, but not the definitions, with `state` as of `cursor`.
  void Checkpoint(std::string_view state, std::uint64_t cursor);
  // Notes that the open step has its folder. A successor sees this at once, without a Commit.
  void NoteFolder(std::uint32_t diversion);
  // Marks the open step as one that can't be replayed. From here on, only the records that begin
  // and end it are kept.
  void GiveUpOnStep() { head_.is_unreplayable = 1; }
  void CountLostRecord() { ++head_.lost_records; }
  // Gives back the memory of a step that has ended.
  void Trim();

  // ---- Reading. DataLoss means that the log is malformed.

  absl::StatusOr<RingBookmark> Bookmark() const;
  absl::StatusOr<std::string> ReadCheckpoint() const;
  absl::Status ReplayDefinitions(const Visitor& visit) const;
  absl::Status ReplayRecords(const Visitor& visit) const;

  // These three describe the open step, and are reset by each checkpoint. The first is unset until
  // NoteFolder is called.
  [[nodiscard]] std::optional<std::uint32_t> diverted_index() const {
    return head_.has_folder != 0 ? std::optional(head_.diversion) : std::nullopt;
  }
  [[nodiscard]] bool is_step_replayable() const { return head_.is_unreplayable == 0; }
  [[nodiscard]] std::uint64_t lost_records() const { return head_.lost_records; }

 private:
  struct Head {
    std::uint64_t magic = 0;
    std::uint64_t id = 0;
    std::uint64_t cursor = 0;
    std::uint64_t definition_bytes = 0;
    std::uint64_t record_bytes = 0;
    std::uint64_t lost_records = 0;
    std::uint32_t checkpoint_bytes = 0;
    std::uint32_t diversion = 0;
    std::uint16_t checkpoint_slot = 0;
    std::uint16_t has_folder = 0;
    std::uint16_t is_unreplayable = 0;
    std::uint16_t is_inside_record = 0;
  };

  using EntryVisitor = std::function<absl::Status(const FragmentHeader&, std::string_view)>;

  ReplayLog(UniqueFd file, const Head& head) : file_(std::move(file)), head_(head) {}

  void AddUnfinished(const RingReader& ring);
  void Flush(std::string& buffer, std::uint64_t region, std::uint64_t& used);
  void Write(std::uint64_t offset, std::string_view bytes);
  void WriteHead();
  void Invalidate();
  absl::Status ForEachEntry(std::uint64_t offset, std::uint64_t bytes,
                            const EntryVisitor& visit) const;

  UniqueFd file_;
  Head head_;  // Its cursor and sizes are always the committed ones.
  std::string new_definitions_;
  std::string new_records_;
  std::uint64_t most_record_bytes_ = 0;
  // If a record was half read at the last commit, these say where it began in the ring and how much
  // of it the log has.
  std::optional<std::uint64_t> unfinished_start_;
  std::size_t unfinished_bytes_ = 0;
};

}  // namespace tensortap
