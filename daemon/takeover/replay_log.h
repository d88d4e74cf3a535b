// What the successor of a daemon that died needs in order to go on with a ring: the definitions, a
// checkpoint from between two steps, and the records since. Given those again, the same code comes
// to the same state, so none of a step's own state is ever saved.
//
// It is a sparse memfd that the link holds. So it lasts as long as it is of use, and a full disk
// or a deleted dump can't hurt it. Tensors' elements are left out, as they are in their files.
//
// Invariants:
//  1. Only the head says what counts. It is written last, and in one piece.
//  2. The ring is released no further than the head's cursor, or the log is marked as void.
//  3. Like the ring, it is untrusted: replayed records pass the same checks.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_DAEMON_TAKEOVER_REPLAY_LOG_H_
#define TENSORTAP_DAEMON_TAKEOVER_REPLAY_LOG_H_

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

// What the log has of a kPayloadChunk.
struct LoggedChunk {
  PayloadChunkRecord chunk;
  std::uint64_t element_bytes;
};

class ReplayLog {
 public:
  // Beyond this much of one step, the log is abridged.
  static constexpr std::uint64_t kMaxStepBytes = std::uint64_t{128} << 20;

  using Visitor = std::function<absl::Status(RecordKind, std::string_view)>;

  // With an invalid file it keeps nothing.
  static std::unique_ptr<ReplayLog> Create(UniqueFd file);
  // FailedPrecondition: it is void, malformed or of another version.
  static absl::StatusOr<std::unique_ptr<ReplayLog>> Load(UniqueFd file);

  [[nodiscard]] bool is_kept() const { return file_.valid(); }
  // Random, and the same for each daemon that has the log.
  [[nodiscard]] std::uint64_t id() const { return head_.id; }

  // ---- Writing. A failure makes the log void.

  void Add(const RingRecord& record);
  // Makes all that was added count, up to the ring's position.
  void Commit(const RingReader& ring);
  // Replaces the records, but not the definitions, with `state` as of `cursor`.
  void Checkpoint(std::string_view state, std::uint64_t cursor);
  // The open step has its folder. This counts at once.
  void NoteFolder(std::uint32_t diversion);
  // The open step won't be replayable, so only what begins and ends it is kept from here on.
  void GiveUpOnStep() { head_.is_abridged = 1; }
  void CountLostRecord() { ++head_.lost_records; }
  // Gives back the memory of a step that has ended.
  void Trim();

  // ---- Reading. DataLoss: it is malformed.

  absl::StatusOr<RingBookmark> Bookmark() const;
  absl::StatusOr<std::string> ReadCheckpoint() const;
  absl::Status ReplayDefinitions(const Visitor& visit) const;
  absl::Status ReplayRecords(const Visitor& visit) const;

  // These three begin anew at each checkpoint. The first is the diversion of the step's folder.
  [[nodiscard]] std::optional<std::uint32_t> diverted_index() const {
    return head_.has_folder != 0 ? std::optional(head_.diversion) : std::nullopt;
  }
  [[nodiscard]] bool is_step_replayable() const { return head_.is_abridged == 0; }
  [[nodiscard]] std::uint64_t lost_records() const { return head_.lost_records; }

 private:
  struct Head {
    std::uint64_t magic;
    std::uint64_t id;
    std::uint64_t cursor;
    std::uint64_t definition_bytes;
    std::uint64_t record_bytes;
    std::uint64_t lost_records;
    std::uint32_t checkpoint_bytes;
    std::uint32_t diversion;
    std::uint16_t checkpoint_slot;
    std::uint16_t has_folder;
    std::uint16_t is_abridged;
    std::uint16_t is_inside_record;
  };

  using EntryVisitor = std::function<absl::Status(const FragmentHeader&, std::string_view)>;

  ReplayLog(UniqueFd file, const Head& head) : file_(std::move(file)), head_(head) {}

  void AddUnfinished(const RingReader& ring);
  void Flush(std::string& buffer, std::uint64_t region, std::uint64_t& used);
  void Write(std::uint64_t offset, std::string_view bytes);
  void WriteHead();
  void MakeVoid();
  absl::Status ForEachEntry(std::uint64_t offset, std::uint64_t bytes,
                            const EntryVisitor& visit) const;

  UniqueFd file_;
  Head head_;  // Its cursor and sizes are always those that count.
  std::string new_definitions_;
  std::string new_records_;
  std::uint64_t most_record_bytes_ = 0;
  // How much the log has of the unfinished record that began there.
  std::optional<std::uint64_t> unfinished_start_;
  std::size_t unfinished_bytes_ = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_TAKEOVER_REPLAY_LOG_H_
