// Searches all that a job has left in a dump path: its earlier attempts and diverted steps as well.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/dump/reader/json_members.h"
#include "tools/analysis/dumps/run.h"
#include "tools/analysis/nan/search.h"

namespace tensortap::analysis {

class JobSearch {
 public:
  using FindRun = std::function<absl::StatusOr<Run>(const std::string& path)>;

  // Returns the error of `find` for `path`, unless `find` accepts another of the job's folders.
  static absl::StatusOr<JobSearch> Plan(const std::string& path, const FindRun& find);

  // Returns the total size of the files that the search reads.
  [[nodiscard]] std::uint64_t Bytes() const;

  // The result's `first` is from the oldest folder that has one.
  [[nodiscard]] absl::StatusOr<NanSearch> Search(const OnBytes& on_bytes) const;

 private:
  struct Part {
    // The folder is relative to the dump path, and empty for the path itself.
    std::string folder;
    Run run;
  };

  std::vector<Part> own_;  // The oldest folder comes first.
  std::vector<Part> overlapping_jobs_;
  std::vector<std::string> same_name_jobs_;
};

}  // namespace tensortap::analysis
