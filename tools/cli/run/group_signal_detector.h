// Tells whether a signal was sent to the whole process group or only to this process, which the
// kernel does not report. It starts an idle child in the same group, and asks whether the child got
// the signal too.
//
// Threading: the process must have one thread, and must already have blocked the signals.
#pragma once

#include <sys/types.h>

#include "common/libc/unique_fd.h"

namespace tensortap {

class GroupSignalDetector {
 public:
  GroupSignalDetector();
  GroupSignalDetector(const GroupSignalDetector&) = delete;
  GroupSignalDetector& operator=(const GroupSignalDetector&) = delete;
  ~GroupSignalDetector();

  // Returns whether the child has received the signal since it was last asked. Returns false if the
  // child could not be started.
  [[nodiscard]] bool Saw(int number) const;

 private:
  UniqueFd socket_;
  pid_t pid_ = -1;
};

}  // namespace tensortap
