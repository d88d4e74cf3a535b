// Writes records to a ring (proto/abi/ring_layout.h).
//
// The writer never waits for long. When the daemon shows no progress for `timeout`, it stops
// waiting until the daemon moves again, and records that don't fit are dropped and counted.
//
// Threading: one caller at a time.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "client/ring/ring_memory.h"
#include "proto/abi/records.h"
#include "proto/abi/ring_layout.h"

namespace tensortap {

using Bytes = std::span<const std::byte>;

template <typename Record>
Bytes BytesOf(const Record& record) {
  return std::as_bytes(std::span(&record, 1));
}

class RingWriter {
 public:
  // `capacity` must be a power of two within the layout's limits. Returns null on failure, with
  // errno set.
  static std::unique_ptr<RingWriter> Create(std::size_t capacity,
                                            std::chrono::milliseconds timeout);

  RingWriter(std::unique_ptr<RingMemory> memory, std::chrono::milliseconds timeout);

  [[nodiscard]] int fd() const { return memory_->fd(); }
  UniqueFd TakeFd() { return memory_->TakeFd(); }
  [[nodiscard]] RingHeader& header() const { return *header_; }
  [[nodiscard]] std::size_t max_fragment_body() const { return MaxFragmentBody(capacity_); }

  // Commits `head` followed by `tail` as one record. Returns false if it was dropped.
  bool Write(RecordKind kind, Bytes head, Bytes tail = {});

  // Writes a record that later ones depend on. If it doesn't fit, it is kept and goes first when
  // there is room again.
  void WriteEssential(RecordKind kind, Bytes head, Bytes tail = {});

  // Makes a sleeping daemon look at the ring now.
  void Wake();

  // Asks the daemon to write the files. Returns false if it did not confirm that in time.
  bool Flush(FlushReason reason);

  // Returns whether the last wait timed out and the daemon has made no progress since.
  [[nodiscard]] bool stalled() const;
  // Returns whether nothing written from now on can reach a file.
  [[nodiscard]] bool abandoned() const;

 private:
  struct KeptRecord {
    RecordKind kind;
    std::vector<std::byte> bytes;
  };

  bool WriteBacklog();
  bool WriteFragments(RecordKind kind, Bytes head, Bytes tail);
  bool WaitForRoom(std::size_t span);
  template <typename Condition>
  bool WaitUntil(Condition done);

  std::unique_ptr<RingMemory> memory_;
  RingHeader* header_;
  std::size_t capacity_;
  std::chrono::milliseconds timeout_;

  std::uint64_t write_cursor_ = 0;
  // This copy is refreshed only when the ring seems full, which keeps us off the daemon's cache
  // line.
  std::uint64_t known_read_cursor_ = 0;
  std::uint64_t last_doorbell_cursor_ = 0;
  std::uint64_t last_ticket_ = 0;
  std::uint64_t dropped_records_ = 0;
  std::optional<std::uint32_t> stalled_at_progress_;

  std::deque<KeptRecord> backlog_;
  std::size_t backlog_bytes_ = 0;
  bool backlog_overflowed_ = false;
};

}  // namespace tensortap
