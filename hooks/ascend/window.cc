#include "hooks/ascend/window.h"

#include <ftw.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "client/standard_error.h"
#include "hooks/ascend/chunk_router.h"

namespace tensortap::ascend {
namespace {

constexpr char kConfigName[] = "/acl.json";
constexpr int kMaxOpenFolders = 8;
// The runtime takes a dump_path of up to 512 characters.
constexpr std::size_t kMaxParentBytes = 480;

// Returns a new folder's path, or an empty string with errno set.
std::string MakeFolder() {
  const char* const chosen = std::getenv("TMPDIR");
  for (const std::string parent : {chosen == nullptr ? "" : chosen, "/tmp"}) {
    if (!parent.starts_with('/') || parent.size() > kMaxParentBytes) continue;
    std::string folder = parent + std::string(kOwnFolderMark) + "XXXXXX";
    if (mkdtemp(folder.data()) != nullptr) return folder;
  }
  return "";
}

bool WriteFile(const std::string& path, const std::string& text) {
  std::FILE* const file = std::fopen(path.c_str(), "we");
  if (file == nullptr) return false;
  const bool written = std::fputs(text.c_str(), file) >= 0;
  return std::fclose(file) == 0 && written;
}

int RemoveIfEmpty(const char* path, const struct stat* /*status*/, int kind, FTW* /*place*/) {
  if (kind == FTW_DP) rmdir(path);
  return 0;
}

// During a capture the runtime refuses to wait for the device, and that refusal is harmless.
// Switching a dump would harm the capture, as it copies to the device and changes the graph's
// nodes.
Problem GraphIsBeingCaptured() {
  return {
      "Kernels are missing, as the dump can't be switched on or off while the program captures a "
      "graph. Record a step that runs without the graph."};
}

// To compute statistics, the runtime opens a context and takes memory on every NPU that the
// process can see, and those may be other ranks' or other jobs'.
DumpConfig WithoutOtherDevices(const Acl& acl, DumpConfig config) {
  std::uint32_t devices = 0;
  if (config.statistics == 0 || acl.get_device_count(&devices) != 0 || devices <= 1) return config;
  config.statistics = 0;
  if (static constinit bool has_said = false; !std::exchange(has_said, true)) {
    dprintf(StandardErrorFd(),
            "tensortap: statistics are computed on the host, since for \"device\": \"device\" CANN "
            "would take memory on all %u NPUs that this process can see. To have the NPU compute "
            "them, give each process one NPU in ASCEND_RT_VISIBLE_DEVICES.\n",
            devices);
  }
  return config;
}

}  // namespace

Problem HostIsDumping() {
  return {
      "The program had a dump of its own open, so the program's acl.json chose the kernels during "
      "that time. Turn that dump off to have tensortap's config apply."};
}

Problem CallFailed(std::string_view function, int error) {
  return {"Kernels are missing, as " + DescribeFailure(function, error) +
          ". CANN's log, by default in ~/ascend/log, says why."};
}

std::optional<Problem> Window::Open(const Acl& acl, const DumpConfig& config) {
  acl_ = acl;
  // Waiting keeps earlier work out of the window. If the device has failed, Close reports that.
  if (acl_.synchronize_device() == kAclStreamIsCapturing) return GraphIsBeingCaptured();
  const int error = acl_.init_dump();
  if (error == kAclRepeatInitialise || error == kAclDumpAlreadyRuns) return HostIsDumping();
  if (error == kAclUninitialised) {
    return Problem{.sentence =
                       "No kernel is dumped, as aclInit had not been called when recording "
                       "started. Set the device before recording starts.",
                   .ends_at_acl_init = true};
  }
  if (error != 0) return CallFailed("aclmdlInitDump", error);
  std::optional<Problem> problem = Arm(WithoutOtherDevices(acl_, config));
  if (problem) {
    acl_.finalize_dump();
    RemoveFolder();
  } else {
    config_ = config;
  }
  return problem;
}

std::optional<Problem> Window::Arm(const DumpConfig& config) {
  folder_ = MakeFolder();
  const std::string path = folder_ + kConfigName;
  if (folder_.empty() || !WriteFile(path, config.ToJson(folder_))) {
    return Problem{std::string("No kernel is dumped, as acl.json can't be written: ") +
                   std::strerror(errno) + ". Set TMPDIR to a folder that has room."};
  }
  if (const int error = acl_.set_dump(path.c_str())) return CallFailed("aclmdlSetDump", error);
  return std::nullopt;
}

std::vector<Problem> Window::Close() {
  std::vector<Problem> problems;
  if (!config_) return problems;
  const int waited = acl_.synchronize_device();
  is_overdue_ = waited == kAclStreamIsCapturing;
  if (is_overdue_) return {GraphIsBeingCaptured()};
  config_.reset();
  // A program that has reset its device has no context, and no work in flight.
  if (waited != 0 && waited != kAclNoContext) {
    problems.push_back(CallFailed("aclrtSynchronizeDevice", waited));
  }
  // An aclFinalize that we didn't see has ended the dump already.
  if (const int error = acl_.finalize_dump(); error != 0 && error != kAclUninitialised) {
    problems.push_back(CallFailed("aclmdlFinalizeDump", error));
  }
  if (std::optional<Problem> problem = RemoveFolder()) problems.push_back(*std::move(problem));
  return problems;
}

std::optional<Problem> Window::RemoveFolder() {
  const std::string folder = std::exchange(folder_, "");
  if (folder.empty()) return std::nullopt;
  unlink((folder + kConfigName).c_str());
  nftw(folder.c_str(), RemoveIfEmpty, kMaxOpenFolders, FTW_DEPTH | FTW_PHYS);
  if (access(folder.c_str(), F_OK) != 0) return std::nullopt;
  return Problem{"The runtime wrote kernels to " + folder +
                 " and not to tensortap's callback. `tensortap adump convert` reads them."};
}

}  // namespace tensortap::ascend
