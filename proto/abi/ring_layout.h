// The layout of the shared memory between one trainer, called the producer, and the daemon.
//
// The producer creates one memfd, seals its size, and its link hands it to the daemon:
//
//   0              kGateOffset          kRingDataOffset            kRingDataOffset + capacity
//   | RingHeader   | GateBoard (gate.h) | fragments, wrapping around                         |
//
// Cursors count bytes since the start and never wrap; a byte lives at `cursor % capacity`. A record
// (records.h) travels as one or more fragments. Each is a FragmentHeader and a body, padded to
// kFragmentAlignment, so a header never straddles the end but a body may.
//
// Invariants:
//  1. read_cursor <= write_cursor <= read_cursor + capacity.
//  2. Storing write_cursor commits a fragment. A producer that dies loses only what it had not
//     committed.
//  3. The fragments of one record are adjacent. If the producer gives up on a record midway, the
//     next fragment has kFirstFragment and the reader discards what it had gathered.
//  4. The daemon trusts nothing here: it keeps its own copy of the capacity, the read cursor and
//     the gate, and copies a record out before checking it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace tensortap {

inline constexpr std::uint64_t kRingMagic = 0x474e495250415454;  // "TTAPRING"
// The version covers this file, gate.h, number_set.h, records.h, risk_level.h, statistics.h and
// task.h.
inline constexpr std::uint32_t kRingAbiVersion = 5;

inline constexpr std::size_t kGateOffset = std::size_t{64} << 10;
inline constexpr std::size_t kRingDataOffset = std::size_t{7} << 19;
// The capacity is a power of two in this range.
inline constexpr std::size_t kMinRingCapacity = std::size_t{4} << 10;
inline constexpr std::size_t kMaxRingCapacity = std::size_t{1} << 30;
inline constexpr std::size_t kDefaultRingCapacity = std::size_t{8} << 20;

inline constexpr std::size_t kFragmentAlignment = 8;
inline constexpr std::size_t kMaxRecordBytes = std::size_t{32} << 20;

enum class ConsumerState : std::uint32_t {
  kAbsent = 0,    // No daemon has attached yet.
  kAttached = 1,  // The gate is published.
  kGone = 2,      // No more records will be read. The link sets this if the daemon dies.
};

struct RingHeader {
  // The producer writes these fields before any other process sees the memory.
  std::uint64_t magic;
  std::uint32_t abi_version;
  std::uint32_t reserved;
  std::uint64_t capacity;

  // The producer writes these fields.
  alignas(64) std::atomic<std::uint64_t> write_cursor;
  std::atomic<std::uint64_t> dropped_records;  // This counts from the ring's creation.
  std::atomic<std::int64_t> current_step;      // This is set for unrecorded steps too.
  // The doorbell is a futex that wakes the daemon. The producer makes no system call per record, so
  // the daemon polls while a step is being recorded. The producer rings when recording starts, at a
  // flush, and when the ring fills up.
  alignas(64) std::atomic<std::uint32_t> doorbell;
  // This is non-zero while the producer sleeps on `progress`.
  std::atomic<std::uint32_t> producer_waiting;

  // The daemon writes these fields.
  // The read cursor moves only past records that are in the journal.
  alignas(64) std::atomic<std::uint64_t> read_cursor;
  // This is the ticket of the last FlushRecord that the daemon carried out.
  std::atomic<std::uint64_t> flushed_ticket;
  std::atomic<ConsumerState> consumer_state;
  // This futex is incremented after each change to the daemon's other fields, and at least once a
  // second during long work. A producer gives up waiting only if the value stops changing.
  std::atomic<std::uint32_t> progress;
  // This is the generation of the gate under which recording has ended for good, as it does when
  // overflow_nums is reached. It is 0 if recording has not ended.
  std::atomic<std::uint32_t> finished_generation;
};
static_assert(sizeof(RingHeader) == 256);
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

inline constexpr std::uint16_t kFirstFragment = 1;
inline constexpr std::uint16_t kLastFragment = 2;

struct FragmentHeader {
  // This excludes the header and the padding, and is at most MaxFragmentBody(capacity).
  std::uint32_t body_bytes;
  std::uint16_t kind;  // This is a RecordKind.
  std::uint16_t flags;
};
static_assert(sizeof(FragmentHeader) == kFragmentAlignment);

constexpr std::size_t MaxFragmentBody(std::size_t capacity) { return capacity / 8; }

// Returns the distance from one fragment's header to the next.
constexpr std::size_t FragmentSpan(std::size_t body_bytes) {
  return sizeof(FragmentHeader) +
         ((body_bytes + kFragmentAlignment - 1) & ~(kFragmentAlignment - 1));
}

}  // namespace tensortap
