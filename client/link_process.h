// Implements the producer's side of proto/abi/link_protocol.h. The link is not a child of this
// process.
//
// Ownership: holds descriptors only during Start.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "client/lifeline.h"
#include "common/libc/unique_fd.h"
#include "proto/abi/link_protocol.h"

namespace tensortap {

class LinkProcess {
 public:
  struct Answer {
    LinkOutcome outcome;
    std::string text;
  };

  // Runs `command` and waits for its answer. Call it once. For `--check`, `ring` is invalid.
  Answer Start(const std::vector<std::string>& command, UniqueFd ring);

  // Tells the link that the producer is done, and waits up to `timeout` for it to exit.
  void Stop(std::chrono::milliseconds timeout);

  // Runs the same program once more with other arguments, and waits briefly for it to end.
  void RunAgain(std::vector<std::string> arguments) const;

  [[nodiscard]] bool HasEnded() { return lifeline_.AwaitLinksEnd({}); }

 private:
  std::string program_;
  Lifeline lifeline_;
};

}  // namespace tensortap
