// Gives the link its view of the trainer. This is the link's side of proto/abi/link_protocol.h.
//
// Threading: the Mark functions may be called from any thread.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/libc/unique_fd.h"
#include "proto/abi/link_protocol.h"
#include "proto/abi/ring_layout.h"

namespace tensortap {

class Trainer {
 public:
  static constexpr std::chrono::milliseconds kForEver{-1};

  // Takes up the link's three descriptors, and maps the ring until the process ends. Call it on the
  // main thread, because the trainer takes the end of that thread for the end of the link.
  static absl::StatusOr<Trainer> FromInheritedDescriptors();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] RingHeader& ring() const { return *header_; }
  [[nodiscard]] std::vector<std::string> CommandLine() const;

  static void Reply(LinkOutcome outcome, std::string_view text);

  // Returns true when the trainer has closed its session, called exec or died, and false if
  // `interruption` is readable first, or the time runs out.
  [[nodiscard]] bool AwaitDeparture(int interruption,
                                    std::chrono::milliseconds timeout = kForEver) const;

  // Tells the trainer that another daemon may come. Returns false if the daemon that died had given
  // up on the ring.
  [[nodiscard]] bool MarkDaemonAbsent() const;
  [[nodiscard]] bool is_ring_unread() const {
    return header_->consumer_state.load() == ConsumerState::kGone;
  }

  // Stops the trainer from waiting for a daemon that is gone.
  void MarkRingUnread() const;

  // Returns a number that changes while the daemon works on this ring.
  [[nodiscard]] std::uint32_t DaemonProgress() const { return header_->progress.load(); }

 private:
  Trainer(pid_t pid, RingHeader* header, UniqueFd departure);

  pid_t pid_;
  RingHeader* header_;
  UniqueFd departure_;  // This becomes readable once the trainer has gone.
};

}  // namespace tensortap
