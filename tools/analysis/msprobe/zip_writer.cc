#include "tools/analysis/msprobe/zip_writer.h"

#include <libdeflate.h>

#include <array>
#include <limits>

#include "absl/strings/str_cat.h"

namespace tensortap::analysis {
namespace {

std::string Little(std::uint64_t number, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(number >> (8 * i));
  return text;
}

}  // namespace

ZipWriter::ZipWriter(const std::string& path) : path_(path), file_(path) {
  deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
}

ZipWriter::~ZipWriter() { deflateEnd(&stream_); }

// Version 2.0, sizes after the data, deflated, dated 1980-01-01.
std::string ZipWriter::CommonFields() const {
  return absl::StrCat(Little(20, 2), Little(8, 2), Little(Z_DEFLATED, 2), Little(0, 2),
                      Little(0x21, 2), Little(crc_, 4), Little(stream_.total_out, 4),
                      Little(stream_.total_in, 4), Little(name_.size(), 2), Little(0, 2));
}

void ZipWriter::BeginFile(std::string_view name) {
  EndFile();
  name_ = name;
  file_offset_ = written_;
  Emit(absl::StrCat("PK\3\4", CommonFields(), name_));
}

void ZipWriter::Append(std::string_view text) {
  crc_ = libdeflate_crc32(crc_, text.data(), text.size());
  Compress(text, Z_NO_FLUSH);
}

void ZipWriter::Compress(std::string_view text, int flush) {
  stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(text.data()));
  stream_.avail_in = text.size();
  std::array<char, 1 << 16> buffer;
  do {
    stream_.next_out = reinterpret_cast<Bytef*>(buffer.data());
    stream_.avail_out = buffer.size();
    deflate(&stream_, flush);
    Emit({buffer.data(), buffer.size() - stream_.avail_out});
  } while (stream_.avail_out == 0);
}

void ZipWriter::EndFile() {
  if (name_.empty()) return;
  Compress("", Z_FINISH);
  Emit(absl::StrCat("PK\7\x08", Little(crc_, 4), Little(stream_.total_out, 4),
                    Little(stream_.total_in, 4)));
  absl::StrAppend(&directory_, "PK\1\2", Little(20, 2), CommonFields(), std::string(10, '\0'),
                  Little(file_offset_, 4), name_);
  is_too_large_ |= std::max<std::uint64_t>(written_, stream_.total_in) >=
                   std::numeric_limits<std::uint32_t>::max();
  ++files_;
  crc_ = 0;
  name_.clear();
  deflateReset(&stream_);
}

void ZipWriter::Emit(std::string_view bytes) {
  file_.Append(bytes);
  written_ += bytes.size();
}

absl::Status ZipWriter::Finish() {
  EndFile();
  if (is_too_large_)
    return absl::InvalidArgumentError(
        absl::StrCat("Can't write ", path_,
                     ": it would be over 4 GiB. Use `tensortap compare`, or dump fewer calls."));
  Emit(absl::StrCat(directory_, "PK\5\6", Little(0, 4), Little(files_, 2), Little(files_, 2),
                    Little(directory_.size(), 4), Little(written_, 4), Little(0, 2)));
  return file_.Finish();
}

}  // namespace tensortap::analysis
