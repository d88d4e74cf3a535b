#include "client/link/job_id.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/user_text.h"
#include "common/host/process_id.h"

namespace tensortap {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxValueBytes = 512;

// A torchrun agent makes one folder with a random name, and keeps it through all its restarts. Its
// workers get <folder>/attempt_<n>/<local rank>/error.json. The result is empty for any other path.
fs::path AgentFolder() {
  const fs::path attempt =
      fs::path(EnvironmentValue("TORCHELASTIC_ERROR_FILE")).parent_path().parent_path();
  return attempt.filename().native().starts_with("attempt_") ? attempt.parent_path() : fs::path();
}

// torchrun's run id is "none" unless the user names one. The agent's folder can stand in for it,
// but only on a single node, since each node's agent has its own.
std::string TorchrunId() {
  const std::string run = EnvironmentValue("TORCHELASTIC_RUN_ID");
  if (run.empty()) return "";
  if (run != "none") return absl::StrCat("torchrun-", run);
  const std::string folder = AgentFolder().filename();
  if (EnvironmentValue("GROUP_WORLD_SIZE") != "1" || !folder.starts_with("none_")) return "";
  return absl::StrCat("torchrun-", folder.substr(std::string_view("none_").size()));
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

std::uint32_t Count(const char* variable) {
  std::uint32_t count = 0;
  return absl::SimpleAtoi(EnvironmentValue(variable), &count) ? count : 0;
}

// Returns the host and the port at which the ranks meet. Both are empty if the launcher gives no
// host.
std::pair<std::string, std::string> MeetingPlace() {
  for (const auto& [host, port] :
       {std::pair("MASTER_ADDR", "MASTER_PORT"), std::pair("MS_SCHED_HOST", "MS_SCHED_PORT")}) {
    if (std::string name = EnvironmentValue(host); !name.empty()) {
      return {std::move(name), EnvironmentValue(port)};
    }
  }
  return {};
}

std::string ComparableHost(const std::string& host) {
  const std::string name = absl::AsciiStrToLower(host);
  if (name == "localhost" || name == "::1" || name == "0.0.0.0" || name.starts_with("127.")) {
    return absl::StrCat(kLoopbackPrefix, ThisMachineId(), " ", OwnNamespace("net"));
  }
  return Abbreviated(name, kMaxValueBytes);
}

std::optional<std::int64_t> AgeInMilliseconds(const fs::path& folder) {
  struct statx info{};
  if (statx(AT_FDCWD, folder.c_str(), 0, STATX_BTIME, &info) != 0 ||
      (info.stx_mask & STATX_BTIME) == 0 || info.stx_btime.tv_sec == 0) {
    return std::nullopt;
  }
  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::seconds(info.stx_btime.tv_sec) -
                   std::chrono::nanoseconds(info.stx_btime.tv_nsec);
  return std::chrono::duration_cast<std::chrono::milliseconds>(age).count();
}

}  // namespace

std::string EnvironmentValue(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string FindJobId() {
  if (std::string chosen = EnvironmentValue("TENSORTAP_JOB"); !chosen.empty()) return chosen;
  // Slurm's count of restarts is the same on all nodes. torchrun's is not, so it stays out of the
  // name.
  const std::uint32_t requeues = Count("SLURM_RESTART_COUNT");
  // The innermost launcher is tried first, since one allocation may hold many launches.
  for (const auto launcher : {TorchrunId, MpiId, SlurmId}) {
    if (const std::string id = launcher(); !id.empty()) {
      return requeues == 0 ? id : absl::StrCat(id, "-restart", requeues);
    }
  }
  return "";
}

std::string FindGroup(pid_t trainer) {
  const auto [host, port] = MeetingPlace();
  if (!host.empty()) return absl::StrCat(host, ":", port);
  // Ray starts the workers of all its jobs alike, so their process groups don't tell them apart.
  const std::string ray_job = EnvironmentValue("RAY_JOB_ID");
  return ray_job.empty() ? absl::StrCat("group", getpgid(trainer)) : absl::StrCat("ray-", ray_job);
}

v1::Launch DescribeLaunch(pid_t trainer) {
  v1::Launch launch;
  *launch.mutable_process() = IdentifyProcess(trainer);
  launch.set_process_age_ms(ProcessAge(launch.process()).count());
  const auto [host, port] = MeetingPlace();
  launch.set_meeting_host(ComparableHost(host));
  launch.set_meeting_port(Abbreviated(port, kMaxValueBytes));
  launch.set_is_named_by_user(!EnvironmentValue("TENSORTAP_JOB").empty());
  const fs::path agent = AgentFolder();
  launch.set_agent(Abbreviated(agent.native(), kMaxValueBytes));
  if (const std::optional<std::int64_t> age = AgeInMilliseconds(agent))
    launch.set_agent_age_ms(*age);
  launch.set_restarts(Count("TORCHELASTIC_RESTART_COUNT"));
  launch.set_slurm_job(Abbreviated(EnvironmentValue("SLURM_JOB_ID"), kMaxValueBytes));
  launch.set_requeues(Count("SLURM_RESTART_COUNT"));
  return launch;
}

}  // namespace tensortap
