#include "common/formats/journal/journal.h"

#include <sys/stat.h>

#include <cstring>
#include <utility>

#include "common/base/file_io.h"

namespace tensortap {
namespace {

// A file begins with this magic string and format version 2, and then the salt.
constexpr std::string_view kSignature("TTAPJRNL\2\0\0\0", 12);
// Version 1 is the same, except that no key names calls.json or state.json.
constexpr std::string_view kFirstSignature("TTAPJRNL\1\0\0\0", 12);
constexpr std::size_t kFileHeaderBytes = kSignature.size() + sizeof(std::uint32_t);

constexpr std::size_t kMaxTailBytes = std::size_t{1} << 20;
constexpr std::size_t kLongerTailBytes = std::size_t{4} << 20;
constexpr std::size_t kMaxUnwrittenBytes = std::size_t{24} << 20;

struct FrameHeader {
  std::uint32_t body_bytes;
  std::uint32_t body_crc;
};

struct PieceHeader {
  PieceKind kind;
  std::uint32_t text_bytes;
  std::uint64_t key;
  std::uint64_t number;
};
static_assert(sizeof(PieceHeader) == 24);

Piece MakePiece(const PieceHeader& header, std::string_view text) {
  return {.kind = header.kind,
          .key = header.key,
          .number = static_cast<std::uint32_t>(header.number),
          .text = text};
}

// Calls `visit` with each piece and its offset in `body`.
template <typename Visitor>
void ForEachPiece(std::string_view body, const Visitor& visit) {
  for (std::size_t at = 0; at + sizeof(PieceHeader) <= body.size();) {
    const auto header = LoadAt<PieceHeader>(body.data() + at);
    visit(MakePiece(header, body.substr(at + sizeof header, header.text_bytes)), at);
    at += sizeof header + header.text_bytes;
  }
}

}  // namespace

Journal::Journal(std::string buffer) : tail_(std::move(buffer)), frames_end_(kFileHeaderBytes) {
  tail_.assign(kSignature).append(sizeof salt_, '\0');
}

absl::StatusOr<Journal> Journal::Load(UniqueFd file) {
  struct stat info{};
  std::string scratch(kFileHeaderBytes, '\0');
  if (fstat(file.get(), &info) != 0 || ReadAt(file.get(), 0, scratch) != 0 ||
      !(scratch.starts_with(kSignature) || scratch.starts_with(kFirstSignature))) {
    return absl::DataLossError("the journal is damaged, or not of format version 1 or 2");
  }
  Journal journal;
  journal.salt_ = LoadAt<std::uint32_t>(scratch.data() + kSignature.size());
  journal.file_ = std::move(file);
  journal.tail_.clear();
  journal.tail_offset_ = info.st_size;

  std::uint64_t end = kFileHeaderBytes;
  while (true) {
    const absl::StatusOr<std::string_view> body = journal.FrameBody(end, scratch);
    if (absl::IsDataLoss(body.status())) break;
    if (!body.ok()) return body.status();  // A failed read must not pass for a torn tail.
    end += sizeof(FrameHeader);
    ForEachPiece(*body, [&](const Piece& piece, std::size_t at) {
      journal.index_.Observe(piece, end + at);
    });
    end += body->size();
  }
  journal.tail_offset_ = journal.written_end_ = journal.frames_end_ = end;
  return journal;
}

bool Journal::Append(const Piece& piece) {
  // Headers and ends of calls are never refused. They are few, and the files would be wrong without
  // them.
  if (refusing_ && piece.kind != PieceKind::kHeader && piece.kind != PieceKind::kCallClosed) {
    return false;
  }
  if (uncommitted_bytes() == 0) tail_.append(sizeof(FrameHeader), '\0');
  index_.Observe(piece, size());
  const PieceHeader header{.kind = piece.kind,
                           .text_bytes = static_cast<std::uint32_t>(piece.text.size()),
                           .key = piece.key,
                           .number = piece.number};
  tail_.append(reinterpret_cast<const char*>(&header), sizeof header);
  tail_.append(piece.text);
  return true;
}

absl::Status Journal::Commit() {
  EndFrame();
  if (memory_limit_ != 0 && !has_file()) {
    has_outgrown_memory_ = refusing_ = size() > memory_limit_;
    return absl::OkStatus();
  }
  if (written_end_ == frames_end_) return absl::OkStatus();
  const std::string_view unwritten = std::string_view(tail_).substr(written_end_ - tail_offset_);
  const int error = WriteAt(file_.get(), written_end_, unwritten);
  refusing_ = error != 0 && unwritten.size() > kMaxUnwrittenBytes;
  if (error != 0) return absl::ErrnoToStatus(error, "cannot write the journal");
  written_end_ = frames_end_;
  TrimTail();
  return absl::OkStatus();
}

void Journal::EndFrame() {
  if (uncommitted_bytes() == 0) return;
  const std::size_t start = frames_end_ - tail_offset_;
  const std::string_view body = std::string_view(tail_).substr(start + sizeof(FrameHeader));
  const FrameHeader header{.body_bytes = static_cast<std::uint32_t>(body.size()),
                           .body_crc = Crc32(body, salt_)};
  std::memcpy(&tail_[start], &header, sizeof header);
  frames_end_ = size();
}

// Once a step has outgrown memory no tail is kept, so that the buffer stays in the processor's
// cache.
void Journal::TrimTail() {
  const std::size_t limit = keeps_longer_tail_ ? kLongerTailBytes : kMaxTailBytes;
  if (tail_offset_ == 0 && tail_.size() <= limit) return;
  tail_offset_ = size();
  tail_.clear();
  if (tail_.capacity() > 2 * limit) tail_.shrink_to_fit();
}

absl::Status Journal::Scan(const std::function<void(const Piece&)>& visit,
                           const std::function<void()>& after_frame) const {
  std::string scratch;
  for (std::uint64_t offset = kFileHeaderBytes; offset < frames_end_;) {
    const absl::StatusOr<std::string_view> body = FrameBody(offset, scratch);
    if (!body.ok()) return body.status();
    ForEachPiece(*body, [&](const Piece& piece, std::size_t /*at*/) { visit(piece); });
    offset += sizeof(FrameHeader) + body->size();
    after_frame();
  }
  return absl::OkStatus();
}

absl::StatusOr<Piece> Journal::Read(std::uint64_t offset, std::string& scratch) const {
  absl::StatusOr<std::string_view> bytes = Bytes(offset, sizeof(PieceHeader), scratch);
  if (!bytes.ok()) return bytes.status();
  const auto header = LoadAt<PieceHeader>(bytes->data());
  bytes = Bytes(offset + sizeof header, header.text_bytes, scratch);
  if (!bytes.ok()) return bytes.status();
  return MakePiece(header, *bytes);
}

// Returns bytes from memory or from the file. No frame straddles the start of the tail.
absl::StatusOr<std::string_view> Journal::Bytes(std::uint64_t offset, std::size_t count,
                                                std::string& scratch) const {
  if (offset + count > size()) return absl::DataLossError("the journal is cut short");
  if (offset >= tail_offset_) return std::string_view(tail_).substr(offset - tail_offset_, count);
  if (scratch.size() < count) scratch.resize(count);
  if (const int error = ReadAt(file_.get(), offset, {scratch.data(), count}); error != 0) {
    return absl::ErrnoToStatus(error, "cannot read the journal");
  }
  return std::string_view(scratch.data(), count);
}

absl::StatusOr<std::string_view> Journal::FrameBody(std::uint64_t offset,
                                                    std::string& scratch) const {
  absl::StatusOr<std::string_view> bytes = Bytes(offset, sizeof(FrameHeader), scratch);
  if (!bytes.ok()) return bytes;
  const auto header = LoadAt<FrameHeader>(bytes->data());
  bytes = Bytes(offset + sizeof header, header.body_bytes, scratch);
  if (bytes.ok() && offset < tail_offset_ &&
      (bytes->empty() || Crc32(*bytes, salt_) != header.body_crc)) {
    return absl::DataLossError("a frame of the journal is damaged");
  }
  return bytes;
}

}  // namespace tensortap
