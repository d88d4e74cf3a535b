// The producer's side of proto/link_protocol.h.
#ifndef TENSORTAP_CLIENT_LINK_PROCESS_H_
#define TENSORTAP_CLIENT_LINK_PROCESS_H_

#include <sys/types.h>

#include <chrono>
#include <string>
#include <vector>

#include "proto/link_protocol.h"
#include "proto/unique_fd.h"

namespace tensortap {

class LinkProcess {
 public:
  struct Answer {
    LinkOutcome outcome;
    std::string text;
  };

  // Runs `command` and waits for its answer. Call it once.
  Answer Start(const std::vector<std::string>& command, int ring_fd);

  // Tells the link that the producer is done, and waits up to `patience` for it to exit.
  void Stop(std::chrono::milliseconds patience);

  // The link learns of the producer's death when this closes, so a forked child must close it.
  [[nodiscard]] int control_fd() const { return control_.get(); }

 private:
  Answer ReadAnswer();

  pid_t pid_ = 0;
  UniqueFd control_;
};

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_LINK_PROCESS_H_
