// Searches all that a job has left in a dump path: its earlier attempts and diverted steps as well.
// In a folder of stages, it does so for each stage.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/dump/reader/json_members.h"
#include "tools/analysis/dumps/stages.h"
#include "tools/analysis/nan/search.h"

namespace tensortap::analysis {

class JobSearch {
 public:
  // InvalidArgument: none of the job's folders has a dump that is selected.
  static absl::StatusOr<JobSearch> Plan(const std::string& path, const Selection& selection);

  // Returns the total size of the files that the search reads.
  [[nodiscard]] std::uint64_t Bytes() const;

  // The result's `first` is from the earliest stage that has one, and from its oldest folder.
  [[nodiscard]] absl::StatusOr<NanSearch> Search(const OnBytes& on_bytes) const;

 private:
  struct Part {
    // The folder is relative to the dump path, and empty for the path itself.
    std::string folder;
    Run run;
    Stage stage;
  };

  // Returns the error for the stage's own folder, if that has nothing selected.
  absl::Status Add(const std::string& root, const Stage& stage, const Selection& selection);

  std::vector<Part> own_;  // The oldest folder comes first.
  std::vector<Part> overlapping_jobs_;
  std::vector<std::string> same_name_jobs_;
};

}  // namespace tensortap::analysis
