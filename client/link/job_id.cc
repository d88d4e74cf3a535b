#include "client/link/job_id.h"

#include <unistd.h>

#include <cstdlib>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace tensortap {
namespace {

// torchrun's run id is "none" unless the user names one. Its agent then still makes a folder with a
// random name, <folder>/attempt_<n>/<local rank>/error.json, but a different one on each node.
std::string TorchrunId() {
  const std::string run = EnvironmentValue("TORCHELASTIC_RUN_ID");
  if (run.empty()) return "";
  if (run != "none") return absl::StrCat("torchrun-", run);
  if (EnvironmentValue("GROUP_WORLD_SIZE") != "1") return "";
  const std::vector<std::string> parts =
      absl::StrSplit(EnvironmentValue("TORCHELASTIC_ERROR_FILE"), '/');
  if (parts.size() < 4 || !parts[parts.size() - 4].starts_with("none_")) return "";
  return absl::StrCat("torchrun-",
                      parts[parts.size() - 4].substr(std::string_view("none_").size()));
}

std::string MpiId() {
  for (const char* name : {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_KVSNAME"}) {
    const std::string id = EnvironmentValue(name);
    if (!id.empty() && !id.starts_with("slurm.")) return absl::StrCat("mpi-", id);
  }
  return "";
}

std::string SlurmId() {
  const std::string job = EnvironmentValue("SLURM_JOB_ID");
  if (job.empty()) return "";
  const std::string step = EnvironmentValue("SLURM_STEP_ID");
  return absl::StrCat("slurm-", job, step.empty() ? "" : ".", step);
}

// A restarted job is another run.
std::string RestartSuffix() {
  std::string suffix;
  for (const char* name : {"SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"}) {
    const std::string count = EnvironmentValue(name);
    if (!count.empty() && count != "0") absl::StrAppend(&suffix, "-restart", count);
  }
  return suffix;
}

}  // namespace

std::string EnvironmentValue(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string FindJobId() {
  if (std::string chosen = EnvironmentValue("TENSORTAP_JOB"); !chosen.empty()) return chosen;
  // The innermost launcher first, since one allocation may hold many launches.
  for (const auto launcher : {TorchrunId, MpiId, SlurmId}) {
    if (const std::string id = launcher(); !id.empty()) {
      return id + RestartSuffix();
    }
  }
  return "";
}

std::string FindGroup(pid_t trainer) {
  const std::string master = EnvironmentValue("MASTER_ADDR");
  if (!master.empty()) return absl::StrCat(master, ":", EnvironmentValue("MASTER_PORT"));
  if (const std::string scheduler = EnvironmentValue("MS_SCHED_HOST"); !scheduler.empty()) {
    return absl::StrCat(scheduler, ":", EnvironmentValue("MS_SCHED_PORT"));
  }
  return absl::StrCat("group", getpgid(trainer));
}

}  // namespace tensortap
