// Finds which folders of a dump path belong to the job whose steps lie directly in it.
//
// A launcher that restarts a job moves its earlier attempts to earlier_runs/, where unrelated runs
// go too. A job that uses a step number again goes on in diverted/, where a second job may be
// writing.
#pragma once

#include <string>
#include <vector>

namespace tensortap::analysis {

// Each folder is given relative to the dump path, such as "earlier_runs/2", and oldest first.
struct JobFolders {
  // The result is empty if `path` has neither earlier_runs/ nor diverted/.
  static JobFolders Find(const std::string& path);

  // Returns whether `relative`, a path below the dump path, lies in a folder of another job.
  [[nodiscard]] bool IsOfAnotherJob(const std::string& relative) const;

  // These folders belong to the job itself.
  std::vector<std::string> earlier_attempts;
  std::vector<std::string> diverted;

  // These belong to other jobs that began while this job was writing.
  std::vector<std::string> overlapping_jobs;
  // These belong to other jobs that ran before this job.
  std::vector<std::string> earlier_jobs;
  // These are the earlier_jobs that had this job's name. A restart that no launcher announced, such
  // as that of a Kubernetes pod, looks the same as such a job.
  std::vector<std::string> same_name_jobs;
};

}  // namespace tensortap::analysis
