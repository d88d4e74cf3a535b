// A manifest.json, read back.
#ifndef TENSORTAP_COMMON_FORMATS_MANIFEST_STORED_MANIFEST_H_
#define TENSORTAP_COMMON_FORMATS_MANIFEST_STORED_MANIFEST_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files/atomic_file.h"
#include "common/files/folder.h"
#include "common/formats/manifest/manifest.h"

namespace tensortap {

struct StoredManifest {
  struct Gap {
    std::string reason;
    std::string detail;
    std::uint64_t count = 0;
  };

  // Work that ran and could not be looked into.
  struct Unseen {
    std::string what;
    std::string where;
  };

  // Each is empty, or 0, if it leaves nothing out.
  struct Filters {
    using Ranges = std::vector<std::pair<std::int64_t, std::int64_t>>;  // With both ends.

    Ranges steps;
    Ranges ranks;
    std::vector<std::string> scope;
    std::vector<std::string> list;
    std::vector<std::string> data_mode;
    std::uint64_t keep_steps = 0;
  };

  struct OverflowCheck {
    std::uint64_t calls_checked = 0;
    bool reached_limit = false;
  };

  [[nodiscard]] bool HasGap(std::string_view reason) const;

  std::optional<std::int32_t> rank;
  std::int64_t step = 0;
  std::vector<Gap> missing;
  std::vector<std::int64_t> unwritten_steps;
  std::vector<Unseen> unseen;
  bool is_flight = false;
  std::uint64_t records = 0;
  std::vector<FileSummary> files;  // Their names have no slash.

  // The first release wrote none of these, which shows in the lack of a world size.
  std::optional<std::int32_t> world_size;
  std::optional<std::int64_t> previous_step;
  Filters filters;
  std::optional<OverflowCheck> overflow_check;
};

// NotFound: there is none. Unimplemented: it has another format version. DataLoss: it is malformed.
absl::StatusOr<StoredManifest> ReadStoredManifest(const Folder& folder);
// The same, for the folder that holds `file`.
absl::StatusOr<StoredManifest> ReadManifestBeside(const std::string& file);

// Adds `gap` to the manifest of `step`, if there is one and it says that the step is complete. This
// is for a step that has no journal from which to make a new manifest.
absl::Status MarkIncomplete(const Folder& step, const Gap& gap);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FORMATS_MANIFEST_STORED_MANIFEST_H_
