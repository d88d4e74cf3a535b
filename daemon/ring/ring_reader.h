// The daemon's end of a ring (proto/abi/ring_layout.h).
//
// Ownership: holds the mapping until destroyed.
// Threading: one caller at a time, but any may use header() and fill(). The producer can change the
// memory at any moment, so records are copied out before they are looked at.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/libc/unique_fd.h"
#include "proto/abi/records.h"
#include "proto/abi/ring_layout.h"

namespace tensortap {

// One record from the ring. Its views are valid until the next call of Next or Release.
struct RingRecord {
  RecordKind kind;
  std::string_view bytes;
  // This is the bulk of a payload chunk or of a kernel file's data. It stays in the ring and is not
  // in `bytes`, because the daemon only copies it. The second part is what wraps around the ring.
  std::array<std::string_view, 2> elements = {};
};

// Where an earlier daemon stopped reading.
struct RingBookmark {
  std::uint64_t cursor = 0;
  // If that daemon was in the middle of a record, this is the record's kind, and `gathered` has the
  // bytes that had come.
  std::optional<RecordKind> gathering;
  std::string gathered;
};

class RingReader {
 public:
  // FailedPrecondition: the ring is unsealed, malformed or of another ABI version.
  static absl::StatusOr<std::unique_ptr<RingReader>> Attach(
      UniqueFd ring, std::optional<RingBookmark> bookmark = std::nullopt);

  RingReader(const RingReader&) = delete;
  RingReader& operator=(const RingReader&) = delete;
  ~RingReader();

  // Returns the next whole record, or nothing if the fragments that begin before `limit` complete
  // none. It never blocks. DataLoss: the ring is corrupt; earlier records remain valid.
  absl::StatusOr<std::optional<RingRecord>> Next(std::uint64_t limit);

  // Lets the producer overwrite everything before `cursor`, which is at most position().
  void Release(std::uint64_t cursor);

  // The position is the cursor after the last fragment that was read. The record start is where the
  // latest record began.
  [[nodiscard]] std::uint64_t position() const { return position_; }
  [[nodiscard]] std::uint64_t record_start() const { return record_start_; }
  [[nodiscard]] bool is_inside_record() const { return gathering_.has_value(); }
  // Returns the part that has come so far of a record that is only half read.
  [[nodiscard]] RingRecord unfinished_record() const {
    return {.kind = *gathering_, .bytes = record_};
  }

  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  [[nodiscard]] RingHeader& header() const { return *reinterpret_cast<RingHeader*>(mapping_); }
  // Returns the share of the ring that is in use, from 0 to 1.
  [[nodiscard]] double fill() const;

 private:
  RingReader(char* mapping, std::size_t capacity) : mapping_(mapping), capacity_(capacity) {}

  absl::Status Resume(RingBookmark bookmark);
  absl::Status LoadWriteCursor();
  absl::StatusOr<std::optional<RingRecord>> ReadFragment();
  [[nodiscard]] std::array<std::string_view, 2> Parts(std::uint64_t cursor,
                                                      std::size_t count) const;

  char* mapping_;
  std::size_t capacity_;
  // These cursors always satisfy released_ <= position_ <= committed_.
  std::uint64_t released_ = 0;
  std::uint64_t position_ = 0;
  std::uint64_t committed_ = 0;
  std::uint64_t record_start_ = 0;
  std::optional<RecordKind> gathering_;
  std::string record_;
};

}  // namespace tensortap
