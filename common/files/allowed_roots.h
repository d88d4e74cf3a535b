// The folders in and below which a daemon may write dumps.
#ifndef TENSORTAP_COMMON_FILES_ALLOWED_ROOTS_H_
#define TENSORTAP_COMMON_FILES_ALLOWED_ROOTS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tensortap {

class AllowedRoots {
 public:
  // Allows every folder.
  AllowedRoots() = default;

  // Each must be a folder that exists. None allows every folder.
  static absl::StatusOr<AllowedRoots> Of(const std::vector<std::string>& paths);

  [[nodiscard]] bool is_restricted() const { return !roots_.empty(); }

  // Goes by where the open folder really is, so no link, now or later, can mislead it.
  absl::Status Check(int folder) const;

 private:
  std::vector<std::string> roots_;  // Without links, and ending in a slash.
};

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FILES_ALLOWED_ROOTS_H_
