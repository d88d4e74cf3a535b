// Parses lists of daemons as users write them.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/net/address.h"

namespace tensortap {

inline constexpr std::size_t kMaxNodes = 16384;

struct Node {
  std::string name;                // This is the name as the user wrote it.
  std::optional<Address> address;  // If there is no address, the name is the path of a Unix socket.
};

// Expands a Slurm host list, such as "gpu[01-03,07],login", and drops repeats.
absl::StatusOr<std::vector<std::string>> ExpandHostList(std::string_view list);

// Each name in the list is HOST, HOST:PORT, or a socket's path that begins with "/", "./" or
// "unix:". "@FILE" is a file of such lists, or a hostfile of MPI or DeepSpeed.
absl::StatusOr<std::vector<Node>> ParseNodes(std::string_view list);

}  // namespace tensortap
