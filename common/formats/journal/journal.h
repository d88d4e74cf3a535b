// A Journal is the append-only store of one step on one rank. docs/reference/format.md gives the
// layout of its file.
//
// Pieces gather in memory and go to the file in checksummed frames. The first frames stay in memory
// too, so that a small step is stitched without reading the file. While the file can't be written,
// frames wait in memory up to a limit, and then new pieces are refused.
//
// Threading: one caller at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/formats/journal/journal_index.h"
#include "common/formats/journal/piece.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

inline constexpr char kJournalFileName[] = ".journal";

class Journal {
 public:
  // Makes an empty journal that has no file yet, and reuses the memory of `buffer`.
  explicit Journal(std::string buffer = {});

  // Reads an existing file up to its first torn or damaged frame.
  // DataLoss: the file is not a journal, or has another format version.
  static absl::StatusOr<Journal> Load(UniqueFd file);

  // Makes the journal write to `file` from its start. The file must be open for reading and
  // writing.
  void SetFile(UniqueFd file) { file_ = std::move(file); }
  [[nodiscard]] bool has_file() const { return file_.valid(); }

  // Makes the journal keep all its frames in memory until it has a file. Past `limit` bytes it
  // refuses pieces.
  void HoldInMemory(std::uint64_t limit) { memory_limit_ = limit; }
  [[nodiscard]] bool has_outgrown_memory() const { return has_outgrown_memory_; }
  [[nodiscard]] std::uint64_t memory_bytes() const { return tail_.capacity(); }

  // Keeps more frames in memory. A later Scan then reads less, but Append is slower, because its
  // buffer no longer fits in the processor's cache.
  void KeepLongerTail() { keeps_longer_tail_ = true; }

  // Returns false if the piece was refused. Between two commits, either all pieces are refused or
  // none.
  bool Append(const Piece& piece);

  // Ends the frame and writes all that the file lacks. After a failure the next call tries again.
  absl::Status Commit();

  // Visits the pieces of all ended frames in order, and calls `after_frame` after each frame.
  absl::Status Scan(const std::function<void(const Piece&)>& visit,
                    const std::function<void()>& after_frame) const;

  // Returns the piece at an offset from the index. The piece's text is valid until `scratch` or the
  // journal changes.
  absl::StatusOr<Piece> Read(std::uint64_t offset, std::string& scratch) const;

  [[nodiscard]] const JournalIndex& index() const { return index_; }
  [[nodiscard]] std::uint64_t size() const { return tail_offset_ + tail_.size(); }
  [[nodiscard]] std::uint64_t uncommitted_bytes() const { return size() - frames_end_; }

  // These methods hand over what the next journal can reuse. Afterwards this journal may only be
  // destroyed.
  UniqueFd TakeFile() { return std::move(file_); }
  std::string TakeBuffer() { return std::move(tail_); }

 private:
  void EndFrame();
  void TrimTail();
  absl::StatusOr<std::string_view> Bytes(std::uint64_t offset, std::size_t count,
                                         std::string& scratch) const;
  absl::StatusOr<std::string_view> FrameBody(std::uint64_t offset, std::string& scratch) const;

  UniqueFd file_;
  std::uint32_t salt_ = 0;  // Checksums start from this. Only a loaded file may have another.
  JournalIndex index_;
  // tail_ holds the journal's bytes from tail_offset_ on.
  // Invariant: tail_offset_ <= written_end_ <= frames_end_ <= size().
  std::string tail_;
  std::uint64_t tail_offset_ = 0;
  std::uint64_t written_end_ = 0;
  std::uint64_t frames_end_ = 0;
  bool refusing_ = false;
  bool keeps_longer_tail_ = false;
  std::uint64_t memory_limit_ = 0;
  bool has_outgrown_memory_ = false;
};

}  // namespace tensortap
