// Narrows a graph's kernels to those that the daemon may keep, so that the NPU dumps no others.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tensortap::ascend {

// Returns the names that may match an entry of the config's `list`. The result may have too many,
// since the trainer has no regular expressions. It is unset if the entries rule out no name.
std::optional<std::vector<std::string>> ChooseKernels(std::span<const std::string> entries,
                                                      std::span<const char* const> names);

}  // namespace tensortap::ascend
