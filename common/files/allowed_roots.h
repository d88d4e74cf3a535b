// Restricts the folders in which a daemon may write dumps, as --allow-root asks.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tensortap {

class AllowedRoots {
 public:
  // Allows every folder.
  AllowedRoots() = default;

  // Each path must be a folder that exists. An empty list allows every folder.
  static absl::StatusOr<AllowedRoots> Of(const std::vector<std::string>& paths);

  [[nodiscard]] bool is_restricted() const { return !roots_.empty(); }

  // Checks where the open descriptor really leads, so that a symbolic link can't get around the
  // restriction.
  absl::Status Check(int folder) const;

 private:
  std::vector<std::string> roots_;  // Each path is free of links and ends in a slash.
};

}  // namespace tensortap
