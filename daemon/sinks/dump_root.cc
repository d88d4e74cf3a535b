#include "daemon/sinks/dump_root.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "daemon/journal/file_io.h"
#include "daemon/sinks/earlier_run.h"
#include "daemon/sinks/json_text.h"

namespace tensortap {
namespace {

constexpr char kPresenceFile[] = ".tensortap-live";
// One of the two marks below, a line with the job and its world size, and for each rank a line with
// its name and one with its claimant.
constexpr char kRunFile[] = ".tensortap-run";
// A producer attached while no other was there, so the folders may be an earlier run's.
constexpr std::string_view kUnsettled = "?";
constexpr std::string_view kSettled = "=";
constexpr off_t kMaxRunFileBytes = off_t{16} << 20;

constexpr char kEarlierRuns[] = "earlier_runs";
constexpr char kDiverted[] = "diverted";
constexpr std::chrono::seconds kLockPatience(20);

// The lock lasts until the descriptor closes. A filesystem without locks is used unlocked.
absl::StatusOr<UniqueFd> LockRunFile(const Folder& folder,
                                     const std::function<void()>& keep_alive) {
  absl::StatusOr<UniqueFd> file = folder.OpenFile(kRunFile, O_RDWR | O_CREAT);
  const auto deadline = std::chrono::steady_clock::now() + kLockPatience;
  while (file.ok() && flock(file->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (std::chrono::steady_clock::now() > deadline) {
      return folder.Error(ETIMEDOUT, "lock", kRunFile);
    }
    keep_alive();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return file;
}

absl::StatusOr<std::string> ReadRunFile(const Folder& folder, int file) {
  struct stat info{};
  if (fstat(file, &info) != 0) return folder.Error(errno, "read", kRunFile);
  std::string text(std::min(info.st_size, kMaxRunFileBytes), '\0');
  if (const int error = ReadAt(file, 0, text); error != 0) {
    return folder.Error(error, "read", kRunFile);
  }
  return text;
}

// Makes <parent>/<name>/<number>, with a number above all that are there.
absl::StatusOr<Folder> MakeNumberedFolder(const Folder& parent, const std::string& name) {
  const absl::StatusOr<Folder> series = parent.OpenOrMakeFolder(name);
  if (!series.ok()) return series.status();
  const absl::StatusOr<std::vector<std::string>> entries = series->List();
  if (!entries.ok()) return entries.status();
  std::uint64_t highest = 0;
  for (const std::string& entry : *entries) {
    if (std::uint32_t number = 0; absl::SimpleAtoi(entry, &number)) {
      highest = std::max<std::uint64_t>(highest, number);
    }
  }
  while (true) {
    absl::StatusOr<Folder> folder = series->MakeNewFolder(absl::StrCat(++highest));
    if (!absl::IsAlreadyExists(folder.status())) return folder;
  }
}

absl::StatusOr<Folder> MakeBelow(const Folder& root, const std::string& step_name,
                                 const std::string& rank_name) {
  const absl::StatusOr<Folder> step = root.OpenOrMakeFolder(step_name);
  if (!step.ok()) return step.status();
  absl::StatusOr<Folder> folder = step->MakeNewFolder(rank_name);
  // A daemon may have died just after making it.
  if (absl::IsAlreadyExists(folder.status()) && step->RemoveEmptyFolder(rank_name)) {
    return step->MakeNewFolder(rank_name);
  }
  return folder;
}

std::string ClaimantLine(const Claimant& claimant) {
  return absl::StrCat("@", absl::Hex(claimant.id, absl::kZeroPad16), "\n");
}

// A daemon may have died in the middle of adding a rank.
void DropTornTail(std::string& run) {
  const std::size_t line_bytes = ClaimantLine({}).size();
  for (std::size_t end = run.size(); end > line_bytes; --end) {
    if (run[end - 1] == '\n' && run.compare(end - line_bytes - 1, 2, "\n@") == 0) {
      run.resize(end);
      return;
    }
  }
  run = run.starts_with(kUnsettled) ? kUnsettled : "";
}

}  // namespace

std::string RankFolderName(std::int32_t rank) {
  return rank == kNoRank ? "rank" : absl::StrCat("rank", rank);
}

DumpRoot::DumpRoot(Folder folder, std::string path, Claimant claimant, UniqueFd presence)
    : folder_(std::move(folder)),
      path_(std::move(path)),
      claimant_(std::move(claimant)),
      presence_(std::move(presence)) {}

absl::StatusOr<DumpRoot> DumpRoot::Claim(const std::string& path, const Claimant& claimant,
                                         Arrival arrival) {
  absl::StatusOr<DumpRoot> root = path.starts_with('/') && !absl::StrContains(path, '\0')
                                      ? Open(path, claimant, arrival)
                                      : absl::InvalidArgumentError("it is not an absolute path");
  if (root.ok()) return root;
  return absl::InvalidArgumentError(SingleLine(
      absl::StrCat("`dump_path` is \"", path, "\", which is unusable: ", root.status().message(),
                   ". Set it to a folder that you can create and write to, within any --allow-root "
                   "of the daemon's.")));
}

absl::StatusOr<DumpRoot> DumpRoot::Open(const std::string& path, const Claimant& claimant,
                                        Arrival arrival) {
  absl::StatusOr<Folder> folder = Folder::OpenPath(path, claimant.allowed, claimant.writer);
  if (!folder.ok()) return folder.status();
  if (faccessat(folder->fd(), ".", W_OK | X_OK, 0) != 0)
    return folder->Error(errno, "write to", "");
  const absl::StatusOr<UniqueFd> run_file = LockRunFile(*folder, [] {});
  if (!run_file.ok()) return run_file.status();
  absl::StatusOr<UniqueFd> presence = folder->OpenFile(kPresenceFile, O_RDWR | O_CREAT);
  if (!presence.ok()) return presence.status();

  const bool is_alone = flock(presence->get(), LOCK_EX | LOCK_NB) == 0;
  flock(presence->get(), LOCK_SH | LOCK_NB);
  const absl::StatusOr<std::string> run = ReadRunFile(*folder, run_file->get());
  if (!run.ok()) return run.status();
  int error = 0;
  if (absl::StrContains(*run, ClaimantLine(claimant))) {
    if (!run->starts_with(kSettled)) error = WriteAt(run_file->get(), 0, kSettled);
  } else if (is_alone && arrival == Arrival::kNew) {
    error = WriteAt(run_file->get(), 0, kUnsettled);
  }
  if (error != 0) return folder->Error(error, "write", kRunFile);
  return DumpRoot(*std::move(folder), path, claimant, *std::move(presence));
}

absl::StatusOr<Folder> DumpRoot::OpenDiversion(std::uint32_t diversion) const {
  if (diversion == 0)
    return Folder::OpenExisting(folder_.path(), claimant_.allowed, claimant_.writer);
  const absl::StatusOr<Folder> series = folder_.OpenFolder(kDiverted);
  return series.ok() ? series->OpenFolder(absl::StrCat(diversion)) : series.status();
}

absl::StatusOr<Folder> DumpRoot::OpenRankFolder(std::int64_t step, std::int32_t rank,
                                                std::uint32_t diversion) const {
  absl::StatusOr<Folder> folder = OpenDiversion(diversion);
  if (folder.ok()) folder = folder->OpenFolder(absl::StrCat("step", step));
  return folder.ok() ? folder->OpenFolder(RankFolderName(rank)) : folder.status();
}

std::uint32_t DumpRoot::diversion() const {
  if (!diversion_) return 0;
  const std::string& path = diversion_->path();
  std::uint32_t number = 0;
  return absl::SimpleAtoi(path.substr(path.rfind('/') + 1), &number) ? number : 0;
}

void DumpRoot::ResumeDiversion(std::int32_t rank, std::uint32_t diversion) {
  last_rank_name_ = RankFolderName(rank);
  diversion_.reset();
  if (diversion == 0) return;
  if (absl::StatusOr<Folder> folder = OpenDiversion(diversion); folder.ok()) {
    diversion_ = *std::move(folder);
  }
}

absl::StatusOr<Folder> DumpRoot::MakeRankFolder(std::int64_t step, IdentityRecord identity,
                                                Notices& notices,
                                                const std::function<void()>& keep_alive) {
  const std::string step_name = absl::StrCat("step", step);
  const std::string rank_name = RankFolderName(identity.rank);
  const absl::StatusOr<bool> is_ours =
      ClaimRank(rank_name, identity.world_size, notices, keep_alive);
  if (!is_ours.ok()) return is_ours.status();
  if (*is_ours && (!diversion_ || diversion_->IsStillAtPath())) {
    absl::StatusOr<Folder> made = MakeBelow(folder(), step_name, rank_name);
    if (!absl::IsAlreadyExists(made.status())) return made;
  }
  const std::string why = *is_ours ? absl::StrCat(folder_.path(), "/", step_name, "/", rank_name,
                                                  " exists already. Use each step number once.")
                                   : WhyTaken(rank_name);
  if (absl::Status status = Divert(why, notices); !status.ok()) return status;
  return MakeBelow(*diversion_, step_name, rank_name);
}

absl::StatusOr<Folder> DumpRoot::OpenOwnFolder(IdentityRecord identity, Notices& notices,
                                               const std::function<void()>& keep_alive) {
  const std::string rank_name = RankFolderName(std::max(identity.rank, 0));
  const absl::StatusOr<bool> is_ours =
      ClaimRank(rank_name, identity.world_size, notices, keep_alive);
  if (!is_ours.ok()) return is_ours.status();
  const absl::Status status = *is_ours ? absl::OkStatus() : Divert(WhyTaken(rank_name), notices);
  return status.ok() ? folder().OpenOrMakeFolder(rank_name) : status;
}

absl::StatusOr<bool> DumpRoot::ClaimRank(const std::string& rank_name, std::int32_t world_size,
                                         Notices& notices,
                                         const std::function<void()>& keep_alive) {
  if (!folder_.IsStillAtPath()) {  // Scripts do clear or move their dump between steps.
    absl::StatusOr<DumpRoot> fresh = Open(path_, claimant_, Arrival::kNew);
    if (!fresh.ok()) return fresh.status();
    *this = *std::move(fresh);
  }
  // A process that has gained a rank may have a place of its own now.
  if (std::exchange(last_rank_name_, rank_name) != rank_name) diversion_.reset();
  if (diversion_ || registered_ranks_.contains(rank_name)) return true;
  absl::StatusOr<bool> is_first = RegisterRank(rank_name, world_size, notices, keep_alive);
  if (is_first.value_or(false)) registered_ranks_.insert(rank_name);
  return is_first;
}

std::string DumpRoot::WhyTaken(const std::string& rank_name) const {
  return absl::StrCat("Another process is dumping to ", folder_.path(), " as \"", rank_name,
                      "\". Give each job its own `dump_path`, and in a distributed job call "
                      "start() after init_process_group(), or set RANK or RANK_ID.");
}

absl::StatusOr<bool> DumpRoot::RegisterRank(const std::string& rank_name, std::int32_t world_size,
                                            Notices& notices,
                                            const std::function<void()>& keep_alive) {
  const absl::StatusOr<UniqueFd> file = LockRunFile(folder_, keep_alive);
  if (!file.ok()) return file.status();
  absl::StatusOr<std::string> text = ReadRunFile(folder_, file->get());
  if (!text.ok()) return text.status();

  DropTornTail(*text);
  const std::string own_lines = absl::StrCat(rank_name, "\n", ClaimantLine(claimant_));
  if (absl::StrContains(*text, own_lines)) return true;
  const std::string run_line = absl::StrCat(Quoted(claimant_.job), " ", world_size, "\n");
  bool is_taken = absl::StrContains(*text, absl::StrCat("\n", rank_name, "\n"));
  const bool is_late_rank =
      !claimant_.job.empty() && !is_taken && text->starts_with(absl::StrCat(kUnsettled, run_line));
  if (text->starts_with(kUnsettled) && !is_late_rank) {
    if (absl::Status status = MoveEarlierRunAside(notices, keep_alive); !status.ok()) return status;
    text->clear();
    is_taken = false;
  }
  if (is_taken) return false;

  // First, so that a torn write leaves nothing of the earlier run behind it.
  if (ftruncate(file->get(), static_cast<off_t>(text->size())) != 0) {
    return folder_.Error(errno, "write", kRunFile);
  }
  if (text->empty()) *text = absl::StrCat(kSettled, run_line);
  text->replace(0, 1, kSettled);
  *text += own_lines;
  const int error = WriteAt(file->get(), 0, *text);
  if (error != 0) return folder_.Error(error, "write", kRunFile);
  return true;
}

absl::Status DumpRoot::MoveEarlierRunAside(Notices& notices,
                                           const std::function<void()>& keep_alive) {
  absl::StatusOr<std::vector<DumpedStep>> steps = FindDumpedSteps(folder_);
  if (!steps.ok()) return steps.status();
  if (folder_.OpenFolder(kDiverted).ok()) steps->push_back({.name = kDiverted, .parts = {}});
  if (steps->empty()) return absl::OkStatus();

  const absl::StatusOr<Folder> target = MakeNumberedFolder(folder_, kEarlierRuns);
  if (!target.ok()) return target.status();
  for (const DumpedStep& step : *steps) {
    if (absl::Status status = MoveDumpedStep(step, folder_, *target); !status.ok()) return status;
    keep_alive();
  }
  notices.Say(
      absl::StrCat("`dump_path` held an earlier run, which is now in ", target->path(), "."));
  return absl::OkStatus();
}

absl::Status DumpRoot::Divert(const std::string& why, Notices& notices) {
  absl::StatusOr<Folder> diversion = MakeNumberedFolder(folder_, kDiverted);
  if (!diversion.ok()) return diversion.status();
  diversion_ = *std::move(diversion);
  notices.SayOnce(kDiverted,
                  absl::StrCat(why, " This process now writes to ", diversion_->path(), "."));
  return absl::OkStatus();
}

}  // namespace tensortap
