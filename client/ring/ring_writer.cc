#include "client/ring/ring_writer.h"

#include <algorithm>
#include <utility>

#include "proto/abi/ring_signals.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxBacklogBytes = std::size_t{8} << 20;
// A kept record costs this much memory besides its bytes.
constexpr std::size_t kBacklogEntryBytes = 64;
constexpr std::chrono::milliseconds kWaitSlice(50);

// Splits off up to `size` bytes from the front of `bytes`.
Bytes Take(Bytes& bytes, std::size_t size) {
  const Bytes front = bytes.first(std::min(size, bytes.size()));
  bytes = bytes.subspan(front.size());
  return front;
}

}  // namespace

std::unique_ptr<RingWriter> RingWriter::Create(std::size_t capacity,
                                               std::chrono::milliseconds timeout) {
  std::unique_ptr<RingMemory> memory = RingMemory::Create(capacity);
  if (memory == nullptr) return nullptr;
  return std::make_unique<RingWriter>(std::move(memory), timeout);
}

RingWriter::RingWriter(std::unique_ptr<RingMemory> memory, std::chrono::milliseconds timeout)
    : memory_(std::move(memory)),
      header_(&memory_->header()),
      capacity_(memory_->capacity()),
      timeout_(timeout) {}

bool RingWriter::Write(RecordKind kind, Bytes head, Bytes tail) {
  if (head.size() + tail.size() <= kMaxRecordBytes && WriteBacklog() &&
      WriteFragments(kind, head, tail)) {
    return true;
  }
  header_->dropped_records.store(++dropped_records_, std::memory_order_relaxed);
  return false;
}

void RingWriter::WriteEssential(RecordKind kind, Bytes head, Bytes tail) {
  if ((WriteBacklog() && WriteFragments(kind, head, tail)) || abandoned()) return;
  backlog_bytes_ += kBacklogEntryBytes + head.size() + tail.size();
  if (backlog_bytes_ > kMaxBacklogBytes) {
    backlog_overflowed_ = true;
    backlog_.clear();
    return;
  }
  std::vector<std::byte> bytes(head.begin(), head.end());
  bytes.insert(bytes.end(), tail.begin(), tail.end());
  backlog_.push_back({.kind = kind, .bytes = std::move(bytes)});
}

void RingWriter::Wake() {
  last_doorbell_cursor_ = write_cursor_;
  RingDoorbell(*header_);
}

bool RingWriter::Flush(FlushReason reason) {
  const FlushRecord flush{.ticket = ++last_ticket_,
                          .dropped_records = dropped_records_,
                          .reason = reason,
                          .reserved = 0};
  WriteEssential(RecordKind::kFlush, BytesOf(flush));
  return WaitUntil([&] { return header_->flushed_ticket.load() >= flush.ticket; });
}

bool RingWriter::stalled() const { return stalled_at_progress_ == header_->progress.load(); }

bool RingWriter::abandoned() const {
  return backlog_overflowed_ || header_->consumer_state.load() == ConsumerState::kGone;
}

bool RingWriter::WriteBacklog() {
  while (!backlog_.empty()) {
    const KeptRecord& record = backlog_.front();
    if (!WriteFragments(record.kind, record.bytes, {})) return false;
    backlog_bytes_ -= kBacklogEntryBytes + record.bytes.size();
    backlog_.pop_front();
  }
  return !backlog_overflowed_;
}

bool RingWriter::WriteFragments(RecordKind kind, Bytes head, Bytes tail) {
  std::uint16_t flags = kFirstFragment;
  while ((flags & kLastFragment) == 0) {
    const Bytes from_head = Take(head, max_fragment_body());
    const Bytes from_tail = Take(tail, max_fragment_body() - from_head.size());
    const std::size_t body_bytes = from_head.size() + from_tail.size();
    if (head.empty() && tail.empty()) flags |= kLastFragment;
    if (!WaitForRoom(FragmentSpan(body_bytes))) return false;

    const FragmentHeader fragment{.body_bytes = static_cast<std::uint32_t>(body_bytes),
                                  .kind = static_cast<std::uint16_t>(kind),
                                  .flags = flags};
    memory_->CopyIn(write_cursor_, BytesOf(fragment));
    memory_->CopyIn(write_cursor_ + sizeof fragment, from_head);
    memory_->CopyIn(write_cursor_ + sizeof fragment + from_head.size(), from_tail);
    write_cursor_ += FragmentSpan(body_bytes);
    header_->write_cursor.store(write_cursor_, std::memory_order_release);
    flags &= kLastFragment;

    if (write_cursor_ - last_doorbell_cursor_ >= capacity_ / 8) Wake();
  }
  return true;
}

bool RingWriter::WaitForRoom(std::size_t span) {
  const auto has_room = [&] { return write_cursor_ + span - known_read_cursor_ <= capacity_; };
  return has_room() || WaitUntil([&] {
           known_read_cursor_ = header_->read_cursor.load();
           return has_room();
         });
}

template <typename Condition>
bool RingWriter::WaitUntil(Condition done) {
  if (done()) return true;
  if (abandoned() || stalled()) return false;
  header_->producer_waiting.store(1);
  Wake();

  // Each slice counts for at most kWaitSlice, so that suspending the whole job doesn't look like a
  // stalled daemon.
  std::chrono::nanoseconds waited(0);
  std::uint32_t progress = header_->progress.load();
  while (!done() && !abandoned() && waited < timeout_) {
    const auto began = std::chrono::steady_clock::now();
    FutexWait(header_->progress, progress, std::min(kWaitSlice, timeout_));
    waited +=
        std::min<std::chrono::nanoseconds>(std::chrono::steady_clock::now() - began, kWaitSlice);
    if (const std::uint32_t now = header_->progress.load(); now != progress) {
      progress = now;
      waited = {};
    }
  }
  header_->producer_waiting.store(0);
  if (done()) return true;
  stalled_at_progress_ = progress;
  return false;
}

}  // namespace tensortap
