#include "common/base/text_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "common/base/user_path.h"
#include "common/libc/unique_fd.h"
#include "rapidjson/encodedstream.h"
#include "rapidjson/stringbuffer.h"

namespace tensortap {
namespace {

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
  rapidjson::MemoryStream source(bytes.data(), bytes.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(source);
  using Decoder = rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>;
  rapidjson::StringBuffer output;
  bool is_valid = true;
  while (is_valid && input.Peek() != 0) is_valid = Decoder::Transcode(input, output);
  std::string text(output.GetString(), output.GetSize());
  // The stream also gives 0 for a NUL character, so bytes that are left over mean that it met one.
  if (is_valid && source.Tell() == bytes.size()) return text;
  return absl::InvalidArgumentError(
      absl::StrFormat("line %d is not valid UTF-8 or UTF-16 text. Save the file as UTF-8.",
                      std::ranges::count(text, '\n') + 1));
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
