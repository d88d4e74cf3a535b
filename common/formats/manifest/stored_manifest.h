// Reads manifest.json, and amends one that is already written.
#pragma once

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

  // Describes work that ran but that the hooks could not observe, such as a compiled region.
  struct Unseen {
    std::string what;
    std::string where;
  };

  // Says what the config left out. A member that leaves nothing out is empty, or 0.
  struct Filters {
    using Ranges = std::vector<std::pair<std::int64_t, std::int64_t>>;  // Both ends are included.

    Ranges steps;
    Ranges ranks;
    std::vector<std::string> scope;
    std::vector<std::string> list;
    std::vector<std::string> data_mode;
    std::uint64_t keep_steps = 0;
    std::string risk_level = {};  // This is empty if it leaves nothing out.
    bool has_slices = false;      // `slice` or `request_id` keeps only a part of some tensors.
  };

  [[nodiscard]] bool HasGap(std::string_view reason) const;

  std::optional<std::int32_t> rank;
  std::int64_t step = 0;
  std::vector<Gap> missing;
  std::vector<std::int64_t> unwritten_steps;
  std::vector<Unseen> unseen;
  bool is_flight = false;
  std::uint64_t records = 0;
  std::vector<FileSummary> files;  // No name contains a slash.

  // The first release wrote none of the members below. Its manifests have no world_size.
  std::optional<std::int32_t> world_size;
  std::optional<std::int64_t> previous_step;
  Filters filters;
  std::optional<OverflowCheck> overflow_check;
};

// NotFound: the folder has no manifest.
// Unimplemented: the manifest has another format version.
// DataLoss: the manifest is malformed.
absl::StatusOr<StoredManifest> ReadStoredManifest(const Folder& folder);
// Calls ReadStoredManifest for the folder that holds `file`.
absl::StatusOr<StoredManifest> ReadManifestBeside(const std::string& file);

// Adds `gap` to the manifest of `step`, if there is one and it says that the step is complete. This
// is for a step that has no journal from which to make a new manifest.
absl::Status MarkIncomplete(const Folder& step, const Gap& gap);

}  // namespace tensortap
