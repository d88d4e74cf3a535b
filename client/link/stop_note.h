// Says in the dump path that the job ran on into steps which no daemon recorded.
//
// The daemon can't say so itself: it may have been killed, and it does not know whether the job
// will start another selected step. proto/abi/last_start.h has the trainer's side.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <thread>

#include "absl/synchronization/notification.h"
#include "proto/abi/ring_layout.h"

namespace tensortap {

struct StopNote {
  // Returns the file's path, or an empty path if the dump path can't be reached from this machine.
  [[nodiscard]] std::filesystem::path Write() const;

  std::string dump_path;
  pid_t pid = 0;
  std::int32_t rank = 0;
  std::int64_t step = 0;   // The job started this step, and no daemon recorded it.
  std::string_view cause;  // This is a clause such as "the link to the daemon had died".
};

// Keeps a note in the dump path for as long as the trainer has started a step that nobody has read.
// A daemon that takes over, or wakes up, reads the step after all, and the note is then removed.
class StopNoteKeeper {
 public:
  // `ring` must outlive this object.
  StopNoteKeeper(RingHeader& ring, pid_t trainer);
  StopNoteKeeper(const StopNoteKeeper&) = delete;
  StopNoteKeeper& operator=(const StopNoteKeeper&) = delete;
  ~StopNoteKeeper() { Finish(); }

  // Call this when the trainer has gone, and no daemon will read further.
  void Finish();

 private:
  void Update(bool is_last);

  RingHeader& ring_;
  const pid_t trainer_;
  std::filesystem::path note_;  // This is empty while there is no note.
  absl::Notification finished_;
  std::thread thread_;  // The thread is declared last, since it uses the other members.
};

}  // namespace tensortap
