#include "common/host/enclosure.h"

#include <sys/stat.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/host/process_id.h"

namespace tensortap {

std::string ThisEnclosure() {
  std::string cgroups;
  std::ifstream file("/proc/self/cgroup");
  std::getline(file, cgroups, '\0');
  // The root folder differs under chroot, which needs no namespace.
  struct stat root{};
  stat("/", &root);
  // A cluster without cgroups finds a job's processes by their environment.
  const char* const slurm_job = std::getenv("SLURM_JOB_ID");
  const std::string facts =
      absl::StrCat(OwnNamespace("mnt"), " ", OwnNamespace("pid"), " ", OwnNamespace("user"), " ",
                   root.st_dev, " ", root.st_ino, " ", slurm_job == nullptr ? "" : slurm_job, " ",
                   WithoutSlurmTasks(cgroups));
  return absl::StrCat(
      absl::Hex(static_cast<std::uint32_t>(absl::ComputeCrc32c(facts)), absl::kZeroPad8));
}

std::string WithoutSlurmTasks(std::string_view cgroups) {
  std::string result;
  for (const std::string_view line : absl::StrSplit(cgroups, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&result, line.substr(0, line.find("/task_", line.find("/step_"))), "\n");
  }
  return result;
}

}  // namespace tensortap
