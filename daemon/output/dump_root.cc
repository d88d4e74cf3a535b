#include "daemon/output/dump_root.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <ranges>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/formats/json/json_text.h"
#include "common/formats/manifest/manifest.h"
#include "common/formats/runs/file_system_check.h"
#include "common/formats/runs/run_folder.h"
#include "common/host/process_id.h"
#include "daemon/output/earlier_run.h"
#include "daemon/output/run_enrollment.h"
#include "daemon/output/run_membership.h"
#include "daemon/output/run_retirement.h"

namespace tensortap {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

std::int64_t Milliseconds(auto duration) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(duration).count();
}

absl::StatusOr<Folder> TryToMakeBelow(const Folder& root, const std::string& step_name,
                                      const std::string& rank_name) {
  const absl::StatusOr<Folder> step = root.OpenOrMakeFolder(step_name);
  if (!step.ok()) return step.status();
  absl::StatusOr<Folder> folder = step->MakeNewFolder(rank_name);
  // An empty folder is replaced, since a daemon may have died just after making it.
  if (absl::IsAlreadyExists(folder.status()) && step->RemoveEmptyFolder(rank_name)) {
    return step->MakeNewFolder(rank_name);
  }
  return folder;
}

// Another rank that discards the same step deletes the step's folder whenever that is empty.
absl::StatusOr<Folder> MakeBelow(const Folder& root, const std::string& step_name,
                                 const std::string& rank_name) {
  constexpr int kMaxAttempts = 8;
  absl::StatusOr<Folder> folder = absl::NotFoundError("");
  for (int attempt = 0; attempt < kMaxAttempts && absl::IsNotFound(folder.status()); ++attempt) {
    folder = TryToMakeBelow(root, step_name, rank_name);
  }
  return folder;
}

// Returns the folders that opening `path` would create, innermost first.
std::vector<fs::path> MissingFolders(fs::path path) {
  std::vector<fs::path> missing;
  std::error_code error;
  for (; path.has_relative_path() && !fs::exists(path, error) && !error;
       path = path.parent_path()) {
    missing.push_back(path);
  }
  return missing;
}

}  // namespace

std::string RankFolderName(std::int32_t rank) {
  return rank == kNoRank ? "rank" : absl::StrCat("rank", rank);
}

void RemoveRankFolder(const Folder& root, std::int64_t step, std::int32_t rank, std::uint64_t inode,
                      const std::function<void()>& keep_alive) {
  const std::string step_name = absl::StrCat("step", step);
  const std::string rank_name = RankFolderName(rank);
  const absl::StatusOr<Folder> parent = root.OpenFolder(step_name);
  if (!parent.ok()) return;
  const absl::StatusOr<Folder> folder = parent->OpenFolder(rank_name);
  if (folder.ok() && folder->Inode() == inode) {
    // The manifest goes first, so that a half-deleted folder never looks complete.
    folder->RemoveFile(kManifestName);
    parent->RemoveTree(rank_name, keep_alive);
  }
  root.RemoveEmptyFolder(step_name);
}

DumpRoot::DumpRoot(Folder folder, std::string path, DumpOwner owner)
    : folder_(std::move(folder)), path_(std::move(path)), owner_(std::move(owner)) {}
DumpRoot::DumpRoot(DumpRoot&& other) noexcept = default;
DumpRoot& DumpRoot::operator=(DumpRoot&& other) noexcept = default;
DumpRoot::~DumpRoot() = default;

absl::StatusOr<DumpRoot> DumpRoot::Claim(const std::string& path, const DumpOwner& owner,
                                         Arrival arrival) {
  absl::StatusOr<DumpRoot> root = path.starts_with('/') && !absl::StrContains(path, '\0')
                                      ? Open(path, owner, arrival)
                                      : absl::InvalidArgumentError("it is not an absolute path");
  if (root.ok()) return root;
  const char* const remedy =
      absl::IsUnimplemented(root.status())
          ? kFileSystemRemedy
          : "Set it to a folder that you can create and write to, within any --allow-root of the "
            "daemon's.";
  return absl::InvalidArgumentError(
      SingleLine(absl::StrCat("`dump_path` is \"", path,
                              "\", which is unusable: ", root.status().message(), ". ", remedy)));
}

absl::StatusOr<DumpRoot> DumpRoot::Open(const std::string& path, const DumpOwner& owner,
                                        Arrival arrival) {
  const std::vector<fs::path> made = MissingFolders(path);
  absl::StatusOr<Folder> folder = Folder::OpenPath(path, owner.allowed, owner.writer);
  if (!folder.ok()) return folder.status();
  if (faccessat(folder->fd(), ".", W_OK | X_OK, 0) != 0)
    return folder->Error(errno, "write to", "");
  const FileSystemCheck check = CheckFileSystem(*folder);
  if (!check.status.ok() && arrival == Arrival::kNew) {
    for (const fs::path& each : made) rmdir(each.c_str());
    return check.status;
  }
  DumpRoot root(*std::move(folder), path, owner);
  root.claimed_ = Clock::now();
  root.claimed_ms_ =
      check.now_ms.value_or(Milliseconds(std::chrono::system_clock::now().time_since_epoch()));
  const absl::StatusOr<std::vector<std::uint32_t>> numbers = ListNumbers(root.folder_, kRunsFolder);
  if (!numbers.ok()) return numbers.status();
  root.newest_run_at_claim_ = numbers->empty() ? 0 : numbers->back();
  return root;
}

absl::StatusOr<Folder> DumpRoot::OpenDiversion(std::uint32_t diversion) const {
  return diversion == 0 ? base().ReopenFor(owner_.writer)
                        : OpenNumbered(base(), kDivertedFolder, diversion);
}

absl::Status DumpRoot::UseDiversion(std::uint32_t diversion) {
  if (diversion == 0) {
    diversion_.reset();
  } else {
    // The folder is made again if the user has deleted it.
    absl::StatusOr<Folder> folder = base().OpenOrMakeFolder(kDivertedFolder);
    if (folder.ok()) folder = folder->OpenOrMakeFolder(absl::StrCat(diversion));
    if (!folder.ok()) return folder.status();
    diversion_ = *std::move(folder);
  }
  diversion_number_ = diversion;
  return absl::OkStatus();
}

absl::StatusOr<Folder> DumpRoot::OpenRankFolder(std::int64_t step, std::int32_t rank,
                                                std::uint32_t diversion) const {
  absl::StatusOr<Folder> folder = OpenDiversion(diversion);
  if (folder.ok()) folder = folder->OpenFolder(absl::StrCat("step", step));
  return folder.ok() ? folder->OpenFolder(RankFolderName(rank)) : folder.status();
}

// After a failure here, EnterRun tries again and reports it.
void DumpRoot::ResumeDiversion(std::int32_t rank, std::uint32_t diversion) {
  const std::string rank_name = RankFolderName(rank);
  if (membership_ == nullptr || membership_->rank_name() != rank_name) {
    ReturnToRun(rank_name).IgnoreError();
  }
  UseDiversion(diversion).IgnoreError();
}

void DumpRoot::AnnounceLeaving() {
  is_leaving_ = true;
  if (membership_ != nullptr) membership_->AnnounceLeaving();
}

void DumpRoot::Retire(const std::function<bool(std::int32_t rank)>& is_recorded) {
  if (membership_ == nullptr || !has_entered_ || !membership_->run().IsStillAtPath() || moved_to_ ||
      folder_.Has(kEarlierRunsFolder) || folder_.Has(kDivertedFolder))
    return;
  is_retired_ = true;
  LeaveAndRetire(folder_, std::move(membership_), is_recorded);
}

absl::StatusOr<Folder> DumpRoot::MakeRankFolder(std::int64_t step, IdentityRecord identity,
                                                Notices& notices,
                                                const std::function<void()>& keep_alive) {
  const std::string step_name = absl::StrCat("step", step);
  const std::string rank_name = RankFolderName(identity.rank);
  const std::int32_t world_size = identity.rank == kNoRank ? 0 : identity.world_size;
  absl::Status status = EnterRun(rank_name, world_size, notices, keep_alive);
  if (!status.ok()) return status;
  absl::StatusOr<Folder> made = MakeBelow(folder(), step_name, rank_name);
  if (!absl::IsAlreadyExists(made.status()) || is_retired_) return made;

  const std::string taken = absl::StrCat(folder().path(), "/", step_name, "/", rank_name);
  if (status = DivertRepeat(); !status.ok()) return status;
  notices.SayOnce("repeated step",
                  absl::StrCat(taken, " exists already. Use each step number once. This process ",
                               "now writes to ", folder().path(), "."));
  return MakeBelow(folder(), step_name, rank_name);
}

absl::StatusOr<Folder> DumpRoot::OpenOwnFolder(IdentityRecord identity, Notices& notices,
                                               const std::function<void()>& keep_alive) {
  const std::string rank_name = RankFolderName(std::max(identity.rank, 0));
  const std::int32_t world_size = identity.rank == kNoRank ? 0 : identity.world_size;
  const absl::Status status = EnterRun(rank_name, world_size, notices, keep_alive);
  return status.ok() ? folder().OpenOrMakeFolder(rank_name) : status;
}

absl::Status DumpRoot::EnterRun(const std::string& rank_name, std::int32_t world_size,
                                Notices& notices, const std::function<void()>& keep_alive) {
  // The flight recorder may still be asked for the steps that it holds.
  if (is_retired_) return absl::OkStatus();
  if (!folder_.IsStillAtPath()) {  // Scripts do clear or move their dump between steps.
    absl::StatusOr<DumpRoot> fresh = Open(path_, owner_, Arrival::kResumed);
    if (!fresh.ok()) return fresh.status();
    fresh->is_leaving_ = is_leaving_;
    *this = *std::move(fresh);
  }
  // A process that has gained a rank may belong to another run now.
  bool is_member = membership_ != nullptr && membership_->rank_name() == rank_name;
  if (is_member && !membership_->run().IsStillAtPath()) {
    const absl::Status status = ReturnToRun(rank_name);
    if (!status.ok() && !absl::IsNotFound(status)) return status;
    is_member = status.ok();
  }
  if (!is_member) {
    absl::StatusOr<RunFolder> run = EnrollAs(rank_name, world_size, notices, keep_alive);
    absl::Status status =
        run.ok() ? StartMembership(*std::move(run), rank_name, std::nullopt) : run.status();
    if (!status.ok()) return status;
    UseDiversion(0).IgnoreError();
    repeats_ = 0;
  }
  if (has_entered_ && (!diversion_ || diversion_->IsStillAtPath())) return absl::OkStatus();

  const RunFolder& run = membership_->run();
  absl::Status status =
      moved_to_ ? absl::OkStatus() : MoveEarlierRunAside(folder_, run, notices, keep_alive);
  if (status.ok()) status = UseDiversion(std::max(diversion_number_, run.record().diversion()));
  if (!status.ok()) return status;
  has_entered_ = true;
  if (moved_to_) {
    notices.SayOnce("moved",
                    absl::StrCat("A later run took this one for dead, and now writes to ",
                                 folder_.path(), ". This run goes on in ", folder().path(), "."));
  } else if (run.record().diversion() != 0) {
    notices.SayOnce(
        kDivertedFolder,
        absl::StrCat("Another process is dumping to ", folder_.path(), ", so this one writes to ",
                     folder().path(),
                     ". Give each job its own `dump_path`. If both are ranks of one job, call "
                     "start() after init_process_group() or set both RANK and WORLD_SIZE, and "
                     "give them the same TENSORTAP_JOB."));
  }
  return absl::OkStatus();
}

absl::StatusOr<RunFolder> DumpRoot::EnrollAs(const std::string& rank_name, std::int32_t world_size,
                                             Notices& notices,
                                             const std::function<void()>& keep_alive) {
  const v1::Launch& launch = owner_.trainer.launch();
  const std::int64_t attached_ms = claimed_ms_ - Milliseconds(claimed_ - owner_.attached);
  // The ages may come from the network, and must not make the times overflow.
  const auto before_attaching = [attached_ms](std::int64_t age_ms) {
    return attached_ms - std::clamp<std::int64_t>(age_ms, 0, std::int64_t{1} << 48);
  };
  JoiningProcess process{.rank_name = rank_name,
                         .member = {},
                         .started_ms = before_attaching(launch.process_age_ms()),
                         .claimed_ms = claimed_ms_,
                         .newest_run_at_claim = newest_run_at_claim_};
  runs::Member& member = process.member;
  member.set_id(owner_.id);
  member.set_job(owner_.trainer.job());
  member.set_world_size(world_size);
  *member.mutable_launch() = launch;
  *member.mutable_daemon() = IdentifyProcess(getpid());
  member.set_config_checksum(owner_.config_checksum);
  member.set_joined_ms(claimed_ms_ + Milliseconds(Clock::now() - claimed_));
  if (launch.has_agent_age_ms())
    member.set_agent_started_ms(before_attaching(launch.agent_age_ms()));
  return Enroll(folder_, process, notices, keep_alive);
}

absl::Status DumpRoot::ReturnToRun(const std::string& rank_name) {
  absl::StatusOr<std::optional<RunFolder>> run = FindOwnRun(folder_, rank_name, owner_.id);
  if (!run.ok()) return run.status();
  if (*run) return StartMembership(**std::move(run), rank_name, std::nullopt);
  const absl::StatusOr<std::vector<std::uint32_t>> numbers =
      ListNumbers(folder_, kEarlierRunsFolder);
  if (!numbers.ok()) return numbers.status();
  for (const std::uint32_t number : std::views::reverse(*numbers)) {
    absl::StatusOr<Folder> earlier = OpenNumbered(folder_, kEarlierRunsFolder, number);
    if (!earlier.ok()) continue;
    run = FindOwnRun(*earlier, rank_name, owner_.id);
    if (run.ok() && *run) return StartMembership(**std::move(run), rank_name, *std::move(earlier));
  }
  return absl::NotFoundError("no run has this process");
}

absl::Status DumpRoot::StartMembership(RunFolder run, const std::string& rank_name,
                                       std::optional<Folder> moved_to) {
  membership_.reset();  // First, since it marks the process as having left.
  absl::StatusOr<std::unique_ptr<RunMembership>> membership =
      RunMembership::Start(std::move(run), rank_name);
  if (!membership.ok()) return membership.status();
  membership_ = *std::move(membership);
  if (is_leaving_) membership_->AnnounceLeaving();
  moved_to_ = std::move(moved_to);
  has_entered_ = false;
  return absl::OkStatus();
}

absl::Status DumpRoot::DivertRepeat() {
  const RunFolder& run = membership_->run();
  while (true) {
    absl::StatusOr<runs::Repeat> repeat = run.ReadRepeat(repeats_ + 1);
    if (absl::IsNotFound(repeat.status())) {
      const absl::StatusOr<std::uint32_t> number = MakeNumbered(base(), kDivertedFolder);
      if (!number.ok()) return number.status();
      repeat.emplace().set_diversion(*number);
      absl::Status added = run.AddRepeat(repeats_ + 1, *repeat, owner_.id);
      if (added.ok()) {
        ++repeats_;
        return UseDiversion(*number);
      }
      RemoveNumbered(base(), kDivertedFolder, *number);
      if (!absl::IsAlreadyExists(added)) return added;
      continue;  // Another rank has just made the folder.
    }
    if (!repeat.ok()) return repeat.status();
    ++repeats_;
    // After a takeover, this loop skips the repeats that the dead daemon had used.
    if (repeat->diversion() > diversion_number_) return UseDiversion(repeat->diversion());
  }
}

}  // namespace tensortap
