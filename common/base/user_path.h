#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensortap {

// Expands `~` and `~name` in a path that a user wrote, and makes the path absolute. It keeps `..`,
// whose meaning depends on symbolic links. An error's message is a clause to put after "but".
absl::StatusOr<std::string> ResolveUserPath(std::string_view path);

}  // namespace tensortap
