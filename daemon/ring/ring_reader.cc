#include "daemon/ring/ring_reader.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/abi/ring_signals.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxIdleBufferBytes = std::size_t{1} << 20;

constexpr std::size_t kPrefetchDistance = 1024;
constexpr std::size_t kCacheLineBytes = 64;

absl::Status Refusal(std::string_view cause) {
  return absl::FailedPreconditionError(
      absl::StrCat("The trainer's ring can't be used: ", cause,
                   ". Run the trainer and tensortapd from the same tensortap release."));
}

// Returns the size of the record's header, if the record's elements are to stay in the ring.
std::optional<std::size_t> BytesBeforeElements(RecordKind kind) {
  if (kind == RecordKind::kPayloadChunk) return sizeof(PayloadChunkRecord);
  if (kind == RecordKind::kKernelFileData) return sizeof(KernelFileDataRecord);
  return std::nullopt;
}

absl::Status CheckHeader(const RingHeader& header, std::size_t capacity) {
  if (header.magic != kRingMagic) return Refusal("it doesn't begin like a ring");
  if (const std::uint32_t version = header.abi_version; version != kRingAbiVersion) {
    return Refusal(
        absl::StrCat("its ABI version is ", version, " and the daemon's is ", kRingAbiVersion));
  }
  if (header.capacity != capacity) return Refusal("its capacity disagrees with its size");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<RingReader>> RingReader::Attach(
    UniqueFd ring, std::optional<RingBookmark> bookmark) {
  // Touching a mapping whose file has shrunk would kill the daemon.
  const int seals = fcntl(ring.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) return Refusal("its size is not sealed");
  struct stat info{};
  if (fstat(ring.get(), &info) != 0) return Refusal(std::strerror(errno));
  const auto size = static_cast<std::size_t>(info.st_size);
  const std::size_t capacity = size - std::min(size, kRingDataOffset);
  if (!std::has_single_bit(capacity) || capacity < kMinRingCapacity ||
      capacity > kMaxRingCapacity) {
    return Refusal(absl::StrCat("no ring has ", size, " bytes"));
  }
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, ring.get(), 0);
  if (mapping == MAP_FAILED) return Refusal(std::strerror(errno));
  std::unique_ptr<RingReader> reader(new RingReader(static_cast<char*>(mapping), capacity));
  if (absl::Status status = CheckHeader(reader->header(), capacity); !status.ok()) return status;
  if (bookmark) {
    if (absl::Status status = reader->Resume(*std::move(bookmark)); !status.ok()) return status;
  } else if (reader->header().read_cursor.load() != 0) {
    return Refusal("another daemon has already read from it");
  }
  return reader;
}

absl::Status RingReader::Resume(RingBookmark bookmark) {
  released_ = header().read_cursor.load();
  position_ = committed_ = record_start_ = bookmark.cursor;
  gathering_ = bookmark.gathering;
  record_ = std::move(bookmark.gathered);
  if (header().consumer_state.load() == ConsumerState::kGone) {
    return absl::FailedPreconditionError(
        "This daemon cannot take over, because the previous daemon had already stopped reading the "
        "ring for good.");
  }
  if (released_ > position_ || position_ % kFragmentAlignment != 0 || !LoadWriteCursor().ok()) {
    return absl::FailedPreconditionError(
        "This daemon cannot take over, because the ring and its replay log don't fit together.");
  }
  return absl::OkStatus();
}

RingReader::~RingReader() { munmap(mapping_, kRingDataOffset + capacity_); }

absl::StatusOr<std::optional<RingRecord>> RingReader::Next(std::uint64_t limit) {
  if (!gathering_ && record_.capacity() > kMaxIdleBufferBytes) std::string().swap(record_);
  while (position_ < limit) {
    if (position_ == committed_) {
      if (absl::Status status = LoadWriteCursor(); !status.ok()) return status;
      if (position_ == committed_) break;
    }
    absl::StatusOr<std::optional<RingRecord>> record = ReadFragment();
    if (!record.ok() || record->has_value()) return record;
  }
  return std::nullopt;
}

absl::Status RingReader::LoadWriteCursor() {
  const std::uint64_t cursor = header().write_cursor.load(std::memory_order_acquire);
  if (cursor < position_ || cursor - released_ > capacity_ || cursor % kFragmentAlignment != 0) {
    return absl::DataLossError("its write cursor is out of range");
  }
  committed_ = cursor;
  return absl::OkStatus();
}

absl::StatusOr<std::optional<RingRecord>> RingReader::ReadFragment() {
  FragmentHeader fragment{};
  std::memcpy(&fragment, Parts(position_, sizeof fragment)[0].data(), sizeof fragment);
  // Keeps the compiler from fetching the fields again from shared memory after the checks.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (fragment.body_bytes > MaxFragmentBody(capacity_) ||
      FragmentSpan(fragment.body_bytes) > committed_ - position_) {
    return absl::DataLossError("a fragment has an impossible length");
  }
  const auto kind = static_cast<RecordKind>(fragment.kind);
  const std::optional<std::size_t> head_bytes = BytesBeforeElements(kind);
  if ((fragment.flags & kFirstFragment) != 0) {
    gathering_ = kind;
    record_start_ = position_;
    record_.clear();
  } else if (gathering_ != kind || head_bytes) {
    return absl::DataLossError("a fragment continues no record");
  }
  if (record_.size() + fragment.body_bytes > kMaxRecordBytes && !head_bytes) {
    return absl::DataLossError("a record is longer than the limit");
  }

  const std::uint64_t body = position_ + sizeof fragment;
  const std::size_t copied =
      std::min<std::size_t>(fragment.body_bytes, head_bytes.value_or(fragment.body_bytes));
  // The trainer wrote these cache lines on another core, so they are prefetched well ahead.
  if (const std::uint64_t ahead = body + kPrefetchDistance; ahead + copied < committed_) {
    for (std::size_t line = 0; line < copied; line += kCacheLineBytes) {
      __builtin_prefetch(mapping_ + kRingDataOffset + ((ahead + line) & (capacity_ - 1)));
    }
  }
  for (const std::string_view part : Parts(body, copied)) record_ += part;
  position_ += FragmentSpan(fragment.body_bytes);
  if ((fragment.flags & kLastFragment) == 0) return std::nullopt;
  gathering_.reset();
  return RingRecord{.kind = kind,
                    .bytes = record_,
                    .elements = Parts(body + copied, fragment.body_bytes - copied)};
}

std::array<std::string_view, 2> RingReader::Parts(std::uint64_t cursor, std::size_t count) const {
  const char* data = mapping_ + kRingDataOffset;
  const std::size_t start = cursor & (capacity_ - 1);
  const std::size_t before_end = std::min(count, capacity_ - start);
  return {std::string_view(data + start, before_end), std::string_view(data, count - before_end)};
}

void RingReader::Release(std::uint64_t cursor) {
  if (cursor <= released_) return;
  released_ = cursor;
  header().read_cursor.store(cursor);
  AnnounceProgress(header());
}

double RingReader::fill() const {
  const std::uint64_t read = header().read_cursor.load();
  const std::uint64_t used =
      std::min<std::uint64_t>(header().write_cursor.load() - read, capacity_);
  return static_cast<double>(used) / static_cast<double>(capacity_);
}

}  // namespace tensortap
