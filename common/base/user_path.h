#ifndef TENSORTAP_COMMON_BASE_USER_PATH_H_
#define TENSORTAP_COMMON_BASE_USER_PATH_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensortap {

// Makes a path that a user wrote absolute, from the working directory, and expands `~` and `~name`.
// It keeps `..`, whose meaning depends on symbolic links.
absl::StatusOr<std::string> ResolveUserPath(std::string_view path);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_BASE_USER_PATH_H_
