#include "tools/cli/verify/open_folders.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/formats/journal/journal.h"
#include "common/formats/runs/run_folder.h"
#include "common/host/process_id.h"

namespace tensortap {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kPollInterval(200);
// Nodes' clocks are assumed to differ by less than this, so an older heartbeat has surely stopped.
constexpr std::chrono::minutes kClockMargin(15);

struct Writer {
  fs::path folder;
  RunFolder run;
  RunFolder::Rank rank;
  std::optional<std::int64_t> last_seen;
};

bool WritesTo(const RunFolder& run, const fs::path& home) {
  if (home.parent_path().filename() != kDivertedFolder) return run.record().diversion() == 0;
  absl::StatusOr<runs::Repeat> place = runs::Repeat();
  place->set_diversion(run.record().diversion());
  for (std::uint32_t count = 1; place.ok(); place = run.ReadRepeat(count++)) {
    if (home.filename() == absl::StrCat(place->diversion())) return true;
  }
  return false;
}

// Returns the process that owns the rank folder, or nothing if that process has left.
std::optional<Writer> FindWriter(const fs::path& folder) {
  const fs::path home = folder.parent_path().parent_path();
  const bool is_diverted = home.parent_path().filename() == kDivertedFolder;
  const absl::StatusOr<Folder> dump =
      Folder::OpenExisting(is_diverted ? home.parent_path().parent_path() : home);
  if (!dump.ok()) return std::nullopt;
  for (const std::uint32_t number :
       ListNumbers(*dump, kRunsFolder).value_or(std::vector<std::uint32_t>())) {
    absl::StatusOr<RunFolder> run = RunFolder::Open(*dump, number);
    if (!run.ok() || !WritesTo(*run, home)) continue;
    for (const RunFolder::Rank& rank : run->ListRanks().value_or(std::vector<RunFolder::Rank>())) {
      if (folder.filename() != rank.name || rank.presence == RunFolder::Presence::kLeft) continue;
      const std::optional<std::int64_t> last_seen = run->LastSeen(rank);
      return Writer{folder, *std::move(run), rank, last_seen};
    }
  }
  return std::nullopt;
}

bool HasLocks(const Writer& writer) {
  const absl::StatusOr<UniqueFd> sign = writer.run.OpenPresenceFile(writer.rank, O_RDONLY);
  return !sign.ok() || flock(sign->get(), LOCK_SH | LOCK_NB) == 0 || errno == EWOULDBLOCK;
}

bool IsRecent(std::optional<std::int64_t> time_ms) {
  const std::chrono::milliseconds time(time_ms.value_or(0));
  return std::chrono::system_clock::now().time_since_epoch() - time < kClockMargin;
}

}  // namespace

std::set<fs::path> FindOpenFolders(const std::vector<fs::path>& folders) {
  std::set<fs::path> open;
  std::vector<Writer> watched;
  for (const fs::path& folder : folders) {
    std::error_code error;
    if (!fs::exists(folder / kJournalFileName, error)) continue;
    std::optional<Writer> writer = FindWriter(folder);
    if (!writer) continue;
    const absl::StatusOr<runs::Member> member = writer->run.ReadMember(writer->rank.name);
    // A record that a power cut has emptied has no id.
    if (!member.ok() || member->id() == 0) continue;
    const std::optional<bool> is_running = IsRunning(member->daemon());
    if (!is_running.has_value() && IsRecent(writer->last_seen)) {
      watched.push_back(*std::move(writer));
    } else if (is_running.value_or(false) && !HasLocks(*writer)) {
      open.insert(folder);
    }
  }
  const auto deadline = std::chrono::steady_clock::now() + kHeartbeatTimeout;
  while (!watched.empty() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(kPollInterval);
    std::erase_if(watched, [&open](const Writer& writer) {
      const bool has_new_heartbeat = writer.run.LastSeen(writer.rank) != writer.last_seen;
      if (has_new_heartbeat) open.insert(writer.folder);
      return has_new_heartbeat;
    });
  }
  return open;
}

}  // namespace tensortap
