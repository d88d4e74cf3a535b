// Tells a signal that was sent to the whole process group from one for this process alone, which
// the kernel doesn't. It is a child that does nothing but get the first kind too.
//
// Threading: for a process with one thread, which has blocked the signals.
#ifndef TENSORTAP_TOOLS_CLI_RUN_GROUP_SIGNAL_DETECTOR_H_
#define TENSORTAP_TOOLS_CLI_RUN_GROUP_SIGNAL_DETECTOR_H_

#include <sys/types.h>

#include "common/libc/unique_fd.h"

namespace tensortap {

class GroupSignalDetector {
 public:
  GroupSignalDetector();
  GroupSignalDetector(const GroupSignalDetector&) = delete;
  GroupSignalDetector& operator=(const GroupSignalDetector&) = delete;
  ~GroupSignalDetector();

  // Whether it has had that signal since it was last asked. False if it couldn't be started.
  [[nodiscard]] bool Saw(int number) const;

 private:
  UniqueFd socket_;
  pid_t pid_ = -1;
};

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_RUN_GROUP_SIGNAL_DETECTOR_H_
