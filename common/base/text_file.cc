#include "common/base/text_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "common/base/user_path.h"
#include "common/libc/unique_fd.h"

namespace tensortap {
namespace {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
constexpr char32_t kByteOrderMark = 0xfeff;

struct WideEncoding {
  std::size_t unit_bytes;
  bool big_endian;

  [[nodiscard]] char32_t FirstUnit(std::string_view bytes) const {
    char32_t unit = 0;
    for (std::size_t i = 0; i < unit_bytes; ++i) {
      unit = (unit << 8) | static_cast<unsigned char>(bytes[big_endian ? i : unit_bytes - 1 - i]);
    }
    return unit;
  }

  [[nodiscard]] bool Begins(std::string_view bytes) const {
    if (bytes.size() < unit_bytes) return false;
    const char32_t first = FirstUnit(bytes);
    return first == kByteOrderMark || (first > 0 && first < 0x80);
  }
};

// Widest first, since little-endian UTF-32 begins like UTF-16.
constexpr std::array<WideEncoding, 4> kWideEncodings = {
    {{4, false}, {4, true}, {2, false}, {2, true}}};

void AppendUtf8(char32_t code, std::string& text) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int continuations = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>((0xff80U >> continuations) | (code >> (6 * continuations)));
  for (int i = continuations - 1; i >= 0; --i) {
    text += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3fU));
  }
}

absl::StatusOr<std::string> Decode(std::string_view bytes, WideEncoding encoding) {
  const auto damaged = [&] {
    return absl::InvalidArgumentError(absl::StrFormat(
        "it begins as UTF-%d text but doesn't go on as such. Save it again as UTF-8.",
        encoding.unit_bytes * 8));
  };
  if (bytes.size() % encoding.unit_bytes != 0) return damaged();
  std::string text;
  while (!bytes.empty()) {
    char32_t code = encoding.FirstUnit(bytes);
    bytes.remove_prefix(encoding.unit_bytes);
    if (code >> 10 == 0x36 && !bytes.empty() && encoding.FirstUnit(bytes) >> 10 == 0x37) {
      code = 0x10000 + ((code & 0x3ffU) << 10) + (encoding.FirstUnit(bytes) & 0x3ffU);
      bytes.remove_prefix(encoding.unit_bytes);
    }
    if (code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return damaged();
    AppendUtf8(code, text);
  }
  return text;
}

std::string WithoutMarks(std::string_view text) {
  while (text.starts_with(kUtf8Mark)) text.remove_prefix(kUtf8Mark.size());
  return std::string(text);
}

absl::Status Unreadable(int error) {
  return absl::InvalidArgumentError(
      absl::StrFormat("can't read it: %s. Check the path and the file's permissions.",
                      std::generic_category().message(error)));
}

}  // namespace

absl::StatusOr<std::string> ReadSmallFile(const std::string& path, std::size_t max_bytes) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return Unreadable(errno);
  if (!S_ISREG(info.st_mode)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("it is %s. Give the path of a regular file, such as config.json.",
                        S_ISDIR(info.st_mode) ? "a directory" : "a pipe, socket or device"));
  }
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file.valid()) return Unreadable(errno);

  std::string bytes;
  std::array<char, 16384> block{};
  while (bytes.size() <= max_bytes) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), block.data(), block.size()));
    if (count < 0) return Unreadable(errno);
    if (count == 0) return bytes;
    bytes.append(block.data(), static_cast<std::size_t>(count));
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "it is larger than the limit of %d KiB. Check that it is the right file, or shorten it.",
      max_bytes >> 10));
}

absl::StatusOr<std::string> ToUtf8(std::string_view bytes) {
  for (const WideEncoding& encoding : kWideEncodings) {
    if (!encoding.Begins(bytes)) continue;
    const absl::StatusOr<std::string> text = Decode(bytes, encoding);
    if (!text.ok()) return text.status();
    return WithoutMarks(*text);
  }
  return WithoutMarks(bytes);
}

absl::StatusOr<std::string> ReadUserText(std::string_view what, std::string_view path,
                                         std::size_t max_bytes) {
  absl::StatusOr<std::string> text = ResolveUserPath(path);
  if (text.ok()) text = ReadSmallFile(*text, max_bytes);
  if (text.ok()) text = ToUtf8(*text);
  if (text.ok()) return text;
  return absl::InvalidArgumentError(
      absl::StrFormat("%s %s: %s", what, path, text.status().message()));
}

}  // namespace tensortap
