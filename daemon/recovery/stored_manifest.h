// A manifest.json, read back.
#ifndef TENSORTAP_DAEMON_RECOVERY_STORED_MANIFEST_H_
#define TENSORTAP_DAEMON_RECOVERY_STORED_MANIFEST_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/sinks/atomic_file.h"
#include "daemon/sinks/folder.h"

namespace tensortap {

struct StoredManifest {
  struct Gap {
    std::string reason;
    std::string detail;
    std::uint64_t count = 0;
  };

  [[nodiscard]] bool HasGap(std::string_view reason) const;

  std::optional<std::int32_t> rank;
  std::int64_t step = 0;
  std::vector<Gap> missing;
  std::vector<std::int64_t> unwritten_steps;
  std::vector<std::string> unseen;  // What ran that could not be looked into.
  std::uint64_t records = 0;
  std::vector<FileSummary> files;  // Their names have no slash.
};

// NotFound: there is none. Unimplemented: it has another format version. DataLoss: it is malformed.
absl::StatusOr<StoredManifest> ReadStoredManifest(const Folder& folder);

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_RECOVERY_STORED_MANIFEST_H_
