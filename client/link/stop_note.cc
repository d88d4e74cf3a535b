#include "client/link/stop_note.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "common/libc/unique_fd.h"
#include "proto/abi/last_start.h"

namespace tensortap {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(250);
// These are the modes of the dump's other files. The link has the job's umask.
constexpr mode_t kFolderMode = 0750;
constexpr mode_t kFileMode = 0640;

}  // namespace

std::filesystem::path StopNote::Write() const {
  if (dump_path.empty()) return {};
  const std::filesystem::path folder_path = std::filesystem::path(dump_path) / kStopNoteFolder;
  const std::string name = absl::StrCat("rank", std::max(rank, 0), ".", pid, ".txt");
  mkdir(folder_path.c_str(), kFolderMode);
  const UniqueFd folder(open(folder_path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!folder.valid()) return {};
  const UniqueFd file(
      openat(folder.get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kFileMode));
  if (!file.valid()) return {};
  // The file's name is enough for a reader, so a full disk costs only the explanation.
  const std::string text =
      absl::StrCat("Rank ", std::max(rank, 0), " reached step ", step, ", but ", cause,
                   ". Record the job again, or choose one of the finished steps with --step.\n");
  dprintf(file.get(), "%s", text.c_str());
  fsync(file.get());
  fsync(folder.get());
  return folder_path / name;
}

StopNoteKeeper::StopNoteKeeper(RingHeader& ring, pid_t trainer)
    : ring_(ring), trainer_(trainer), thread_([this] {
        while (!finished_.WaitForNotificationWithTimeout(kPoll)) Update(/*is_last=*/false);
      }) {}

void StopNoteKeeper::Finish() {
  if (!thread_.joinable()) return;
  finished_.Notify();
  thread_.join();
  Update(/*is_last=*/true);
}

void StopNoteKeeper::Update(bool is_last) {
  const LastStart& start = LastStartOf(ring_);
  const bool is_lost = start.IsUnread(ring_) && (is_last || start.is_unheard.load());
  if (is_lost && note_.empty()) {
    note_ = StopNote{.dump_path = start.FindDumpPath(),
                     .pid = trainer_,
                     .rank = start.rank.load(),
                     .step = start.step.load(),
                     .cause = "the daemon had been stopped, had died or did not answer"}
                .Write();
  } else if (!is_lost && !note_.empty()) {
    unlink(note_.c_str());
    rmdir(note_.parent_path().c_str());  // This fails while another rank's note is there.
    note_.clear();
  }
}

}  // namespace tensortap
