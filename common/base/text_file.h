// Reads a small text file that a user wrote, such as a config, a host list or a token.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensortap {

// Returns the bytes of a regular file, and never blocks on a pipe. An error's message does not name
// the file, so the caller puts the path in front of it.
absl::StatusOr<std::string> ReadSmallFile(const std::string& path, std::size_t max_bytes);

// Decodes UTF-8, UTF-16 or UTF-32, and returns valid UTF-8 with no byte order mark.
// InvalidArgument: the bytes are in some other encoding. The message says to save them as UTF-8.
absl::StatusOr<std::string> ToUtf8(std::string_view bytes);

// Reads and decodes the file at a path that a user wrote. Errors begin with `what` and the path.
absl::StatusOr<std::string> ReadUserText(std::string_view what, std::string_view path,
                                         std::size_t max_bytes);

}  // namespace tensortap
