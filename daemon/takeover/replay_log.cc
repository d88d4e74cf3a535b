#include "daemon/takeover/replay_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "common/base/file_io.h"

namespace tensortap {
namespace {

constexpr std::uint64_t kMagic = 0x31594c5052415454;  // "TTARPLY1"

// The head is at offset 0. Checkpoints alternate between two slots, so that the last one stays
// whole.
constexpr std::uint64_t kSlotBytes = std::uint64_t{8} << 20;
constexpr std::uint64_t kRegionBytes = 2 * ReplayLog::kMaxStepBytes;
constexpr std::uint64_t kDefinitionsAt = 3 * kSlotBytes;
constexpr std::uint64_t kRecordsAt = kDefinitionsAt + kRegionBytes;

constexpr std::size_t kBlockBytes = std::size_t{1} << 20;

// An entry is a FragmentHeader and its body, unpadded. One with neither flag, or only the first,
// is a part of a record that was unfinished at a commit.
constexpr std::uint16_t kWhole = kFirstFragment | kLastFragment;

std::uint64_t SlotAt(std::uint16_t slot) { return slot == 0 ? kSlotBytes : 2 * kSlotBytes; }

template <typename Struct>
std::string_view Raw(const Struct& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

void AppendEntry(RecordKind kind, std::uint16_t flags, std::string_view body, std::string& out) {
  out += Raw(FragmentHeader{.body_bytes = static_cast<std::uint32_t>(body.size()),
                            .kind = static_cast<std::uint16_t>(kind),
                            .flags = flags});
  out += body;
}

// Only a memfd is accepted, because a write to any other file could block.
bool IsMemfd(int file) { return fcntl(file, F_GET_SEALS) >= 0; }

absl::Status Malformed() { return absl::DataLossError("its replay log is damaged"); }

}  // namespace

std::unique_ptr<ReplayLog> ReplayLog::Create(UniqueFd file) {
  std::random_device entropy;
  const Head head{.magic = kMagic, .id = std::uniform_int_distribution<std::uint64_t>()(entropy)};
  if (!IsMemfd(file.get())) file.Reset();
  return std::unique_ptr<ReplayLog>(new ReplayLog(std::move(file), head));
}

absl::StatusOr<std::unique_ptr<ReplayLog>> ReplayLog::Load(UniqueFd file) {
  Head head{};
  if (!IsMemfd(file.get()) ||
      ReadAt(file.get(), 0, {reinterpret_cast<char*>(&head), sizeof head}) != 0 ||
      head.magic != kMagic || head.checkpoint_bytes > kSlotBytes ||
      head.definition_bytes > kRegionBytes || head.record_bytes > kRegionBytes) {
    return absl::FailedPreconditionError(
        "This daemon cannot take over, because the daemon that died was of another release or had "
        "no memory for a replay log.");
  }
  return std::unique_ptr<ReplayLog>(new ReplayLog(std::move(file), head));
}

void ReplayLog::Add(const RingRecord& record) {
  if (!is_kept()) return;
  switch (record.kind) {
    case RecordKind::kName:
    case RecordKind::kFrame:
    case RecordKind::kStack:
      AppendEntry(record.kind, kWhole, record.bytes, new_definitions_);
      return;
    case RecordKind::kIdentity:
    case RecordKind::kStart:
    case RecordKind::kFlush:
      AppendEntry(record.kind, kWhole, record.bytes, new_records_);
      return;
    case RecordKind::kKernelFileBegin:
    case RecordKind::kKernelFileData:
    case RecordKind::kKernelFileEnd:
      return;
    default:
      break;
  }
  if (head_.record_bytes + new_records_.size() + record.bytes.size() > kMaxStepBytes)
    GiveUpOnStep();
  if (!is_step_replayable()) return;
  if (record.kind != RecordKind::kPayloadChunk) {
    AppendEntry(record.kind, kWhole, record.bytes, new_records_);
    return;
  }
  LoggedChunk logged{.chunk = {},
                     .element_bytes = record.elements[0].size() + record.elements[1].size()};
  record.bytes.copy(reinterpret_cast<char*>(&logged.chunk), sizeof logged.chunk);
  AppendEntry(record.kind, kWhole, Raw(logged), new_records_);
}

void ReplayLog::AddUnfinished(const RingReader& ring) {
  const RingRecord record = ring.unfinished_record();
  const bool is_new = std::exchange(unfinished_start_, ring.record_start()) != ring.record_start();
  AppendEntry(record.kind, is_new ? kFirstFragment : 0,
              record.bytes.substr(is_new ? 0 : std::min(unfinished_bytes_, record.bytes.size())),
              new_records_);
  unfinished_bytes_ = record.bytes.size();
}

void ReplayLog::Commit(const RingReader& ring) {
  if (!is_kept() || (head_.cursor == ring.position() && new_records_.empty())) return;
  if (ring.is_inside_record()) AddUnfinished(ring);
  Flush(new_definitions_, kDefinitionsAt, head_.definition_bytes);
  Flush(new_records_, kRecordsAt, head_.record_bytes);
  most_record_bytes_ = std::max(most_record_bytes_, head_.record_bytes);
  head_.cursor = ring.position();
  head_.is_inside_record = ring.is_inside_record() ? 1 : 0;
  WriteHead();
}

void ReplayLog::Checkpoint(std::string_view state, std::uint64_t cursor) {
  if (state.size() > kSlotBytes) Invalidate();
  Flush(new_definitions_, kDefinitionsAt, head_.definition_bytes);
  new_records_.clear();
  head_ = {.magic = kMagic,
           .id = head_.id,
           .cursor = cursor,
           .definition_bytes = head_.definition_bytes,
           .checkpoint_bytes = static_cast<std::uint32_t>(state.size()),
           .checkpoint_slot = static_cast<std::uint16_t>(head_.checkpoint_slot == 0 ? 1 : 0)};
  Write(SlotAt(head_.checkpoint_slot), state);
  WriteHead();
}

void ReplayLog::NoteFolder(std::uint32_t diversion) {
  head_.has_folder = 1;
  head_.diversion = diversion;
  WriteHead();
}

void ReplayLog::Trim() {
  if (!is_kept() || most_record_bytes_ <= head_.record_bytes + kBlockBytes) return;
  most_record_bytes_ = head_.record_bytes;
  if (ftruncate(file_.get(), static_cast<off_t>(kRecordsAt + head_.record_bytes)) != 0)
    Invalidate();
}

void ReplayLog::Flush(std::string& buffer, std::uint64_t region, std::uint64_t& used) {
  if (used + buffer.size() > kRegionBytes) Invalidate();
  Write(region + used, buffer);
  used += buffer.size();
  buffer.clear();
  if (buffer.capacity() > kBlockBytes) buffer.shrink_to_fit();
}

void ReplayLog::Write(std::uint64_t offset, std::string_view bytes) {
  if (is_kept() && WriteAt(file_.get(), offset, bytes) != 0) Invalidate();
}

void ReplayLog::WriteHead() { Write(0, Raw(head_)); }

// If the truncation fails too, the ring's cursor soon passes the head's, and a successor refuses
// the log for that reason.
void ReplayLog::Invalidate() {
  [[maybe_unused]] const int result = ftruncate(file_.get(), 0);
  file_.Reset();
}

absl::StatusOr<RingBookmark> ReplayLog::Bookmark() const {
  RingBookmark bookmark{.cursor = head_.cursor, .gathering = {}, .gathered = {}};
  if (head_.is_inside_record == 0) return bookmark;
  absl::Status status = ForEachEntry(
      kRecordsAt, head_.record_bytes, [&](const FragmentHeader& entry, std::string_view body) {
        if (entry.flags != 0) bookmark.gathered.clear();
        if (entry.flags != kWhole) bookmark.gathered += body;
        bookmark.gathering = static_cast<RecordKind>(entry.kind);
        return bookmark.gathered.size() > kMaxRecordBytes ? Malformed() : absl::OkStatus();
      });
  if (!status.ok()) return status;
  return bookmark;
}

absl::StatusOr<std::string> ReplayLog::ReadCheckpoint() const {
  std::string state(head_.checkpoint_bytes, '\0');
  if (ReadAt(file_.get(), SlotAt(head_.checkpoint_slot), state) != 0) return Malformed();
  return state;
}

absl::Status ReplayLog::ReplayDefinitions(const Visitor& visit) const {
  return ForEachEntry(kDefinitionsAt, head_.definition_bytes,
                      [&](const FragmentHeader& entry, std::string_view body) {
                        return visit(static_cast<RecordKind>(entry.kind), body);
                      });
}

absl::Status ReplayLog::ReplayRecords(const Visitor& visit) const {
  return ForEachEntry(
      kRecordsAt, head_.record_bytes, [&](const FragmentHeader& entry, std::string_view body) {
        return entry.flags == kWhole ? visit(static_cast<RecordKind>(entry.kind), body)
                                     : absl::OkStatus();
      });
}

absl::Status ReplayLog::ForEachEntry(std::uint64_t offset, std::uint64_t bytes,
                                     const EntryVisitor& visit) const {
  const std::uint64_t end = offset + bytes;
  std::string block;
  std::string_view rest;  // This is the part of the block from `offset` on.
  const auto take = [&](std::size_t count) -> std::optional<std::string_view> {
    if (count > end - offset || count > kMaxRecordBytes) return std::nullopt;
    if (count > rest.size()) {
      block.resize(std::min<std::uint64_t>(std::max(count, kBlockBytes), end - offset));
      if (ReadAt(file_.get(), offset, block) != 0) return std::nullopt;
      rest = block;
    }
    offset += count;
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  };
  while (offset < end) {
    FragmentHeader entry{};
    const std::optional<std::string_view> header = take(sizeof entry);
    if (!header) return Malformed();
    std::memcpy(&entry, header->data(), sizeof entry);
    const std::optional<std::string_view> body = take(entry.body_bytes);
    if (!body) return Malformed();
    if (absl::Status status = visit(entry, *body); !status.ok()) return status;
  }
  return absl::OkStatus();
}

}  // namespace tensortap
