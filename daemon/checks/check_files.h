// Writes the files of the training checks, so that a reader never finds half a file or half a line.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "common/files/folder.h"

namespace tensortap {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// Creates or replaces the file in one atomic step.
absl::Status WriteWholeFile(const Folder& folder, const std::string& name, std::string_view text);

// Appends whole lines to a file, and writes `header` first if the file is new. After a failure,
// none of the lines has been added. Set `may_be_repeat` if a daemon that died may have appended
// some of the same lines, which are then overwritten.
absl::Status AppendLines(const Folder& folder, const std::string& name, std::string_view header,
                         std::string_view lines, bool may_be_repeat);

// Returns up to `max_bytes` from the end of a file, or an empty string if the file can't be read.
std::string ReadTail(const Folder& folder, const std::string& name, std::size_t max_bytes);

// Returns whether `name` is a single, visible file name, which can't lead out of its folder.
bool IsPlainName(std::string_view name);

}  // namespace tensortap
