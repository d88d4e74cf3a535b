// The shared memory between one producer (a trainer) and the daemon.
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
#ifndef TENSORTAP_PROTO_ABI_RING_LAYOUT_H_
#define TENSORTAP_PROTO_ABI_RING_LAYOUT_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace tensortap {

inline constexpr std::uint64_t kRingMagic = 0x474e495250415454;  // "TTAPRING"
// The version covers this file, gate.h, number_set.h, records.h, statistics.h and task.h.
inline constexpr std::uint32_t kRingAbiVersion = 3;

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
  kGone = 2,      // Nobody will read on. Set by the daemon, or by the link when the daemon dies.
};

struct RingHeader {
  // Written by the producer before anyone else sees the memory.
  std::uint64_t magic;
  std::uint32_t abi_version;
  std::uint32_t reserved;
  std::uint64_t capacity;

  // Written by the producer.
  alignas(64) std::atomic<std::uint64_t> write_cursor;
  std::atomic<std::uint64_t> dropped_records;  // Since the start.
  std::atomic<std::int64_t> current_step;      // Recorded or not.
  // Futex. The producer makes no system call per record, so the daemon polls while a step is being
  // recorded. The bell rings when recording starts, at a flush, and when the ring fills up.
  alignas(64) std::atomic<std::uint32_t> doorbell;
  std::atomic<std::uint32_t> producer_waiting;  // Non-zero while it sleeps on `progress`.

  // Written by the daemon.
  alignas(64) std::atomic<std::uint64_t> read_cursor;  // Moves only past what is journalled.
  std::atomic<std::uint64_t> flushed_ticket;           // Of the last FlushRecord carried out.
  std::atomic<ConsumerState> consumer_state;
  // Futex. Incremented after each change to the daemon's other fields, and at least once a second
  // during long work: a producer gives up waiting only when this stands still.
  std::atomic<std::uint32_t> progress;
  // The gate under which recording has ended for good, as at overflow_nums; 0 for none.
  std::atomic<std::uint32_t> finished_generation;
};
static_assert(sizeof(RingHeader) == 256);
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

inline constexpr std::uint16_t kFirstFragment = 1;
inline constexpr std::uint16_t kLastFragment = 2;

struct FragmentHeader {
  std::uint32_t body_bytes;  // Without header or padding. At most MaxFragmentBody(capacity).
  std::uint16_t kind;        // A RecordKind.
  std::uint16_t flags;
};
static_assert(sizeof(FragmentHeader) == kFragmentAlignment);

constexpr std::size_t MaxFragmentBody(std::size_t capacity) { return capacity / 8; }

// The distance from one fragment's header to the next.
constexpr std::size_t FragmentSpan(std::size_t body_bytes) {
  return sizeof(FragmentHeader) +
         ((body_bytes + kFragmentAlignment - 1) & ~(kFragmentAlignment - 1));
}

}  // namespace tensortap

#endif  // TENSORTAP_PROTO_ABI_RING_LAYOUT_H_
