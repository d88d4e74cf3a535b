// Reads a small text file however an editor saved it.
#ifndef TENSORTAP_COMMON_BASE_TEXT_FILE_H_
#define TENSORTAP_COMMON_BASE_TEXT_FILE_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensortap {

// The bytes of a regular file. Never blocks on a pipe. Errors don't repeat the path.
absl::StatusOr<std::string> ReadSmallFile(const std::string& path, std::size_t max_bytes);

// Converts UTF-16 and UTF-32, of either byte order, to UTF-8, and drops a byte order mark. Without
// a mark the first character must be ASCII, as it is in JSON. Other bytes pass unchanged.
absl::StatusOr<std::string> ToUtf8(std::string_view bytes);

// Both of these, for a path as a user wrote it. Errors begin with `what` and the path.
absl::StatusOr<std::string> ReadUserText(std::string_view what, std::string_view path,
                                         std::size_t max_bytes);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_BASE_TEXT_FILE_H_
