#include "tools/analysis/compare/other_folders.h"

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tools/analysis/dumps/job_folders.h"

namespace tensortap::analysis {

void MentionOtherFolders(const Run& run, const Run& other, Comparison& comparison) {
  const auto mention = [&](const std::vector<std::string>& folders, std::string_view content,
                           std::vector<std::string>& lines) {
    for (const std::string& folder : folders) {
      const std::string path = std::filesystem::path(run.path) / folder;
      std::error_code error;
      if (std::filesystem::equivalent(path, other.path, error)) continue;
      if (!Run::Find(path, run.selection).ok()) continue;
      lines.push_back(absl::StrCat("Not compared: ", path, ", which holds ", content,
                                   ". Give that folder to compare it."));
    }
  };
  const JobFolders folders = JobFolders::Find(run.path);
  mention(folders.diverted, "more steps of the same job", comparison.gaps);
  mention(folders.earlier_attempts, "an earlier attempt of the same job", comparison.notes);
  mention(folders.overlapping_jobs, "another job that ran at the same time", comparison.notes);
}

}  // namespace tensortap::analysis
