// How the training checks write their files.
#ifndef TENSORTAP_DAEMON_CHECKS_CHECK_FILES_H_
#define TENSORTAP_DAEMON_CHECKS_CHECK_FILES_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/files/folder.h"

namespace tensortap {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// It appears whole, in the place of any earlier one.
absl::Status WriteWholeFile(const Folder& folder, const std::string& name, std::string_view text);

// Adds whole lines to a file, which gets `header` first if it is new. If it fails, none is added.
// With `may_be_repeat`, what a daemon that died had added of these lines is replaced.
absl::Status AppendLines(const Folder& folder, const std::string& name, std::string_view header,
                         std::string_view lines, bool may_be_repeat);

// Up to so many of a file's last bytes. Empty if it can't be read.
std::string ReadTail(const Folder& folder, const std::string& name, std::size_t max_bytes);

// Whether it names something in a folder, and nothing beyond it.
bool IsPlainName(std::string_view name);

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_CHECKS_CHECK_FILES_H_
