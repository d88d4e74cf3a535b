// The link's view of its trainer: the other end of proto/link_protocol.h.
//
// Threading: MarkRingUnread may be called from any thread.
#ifndef TENSORTAP_CLIENT_LINK_TRAINER_H_
#define TENSORTAP_CLIENT_LINK_TRAINER_H_

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/link_protocol.h"
#include "proto/ring_layout.h"
#include "proto/unique_fd.h"

namespace tensortap {

class Trainer {
 public:
  // Takes up kLinkRingFd and kLinkControlFd, and maps the ring until the process ends.
  static absl::StatusOr<Trainer> FromInheritedDescriptors();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] RingHeader& ring() const { return *header_; }
  [[nodiscard]] std::vector<std::string> CommandLine() const;

  static void Reply(LinkOutcome outcome, std::string_view text);

  // Returns when the trainer shuts its socket or dies.
  void AwaitDeparture() const;

  // Stops the trainer from waiting for a daemon that is no more.
  void MarkRingUnread() const;

  // Changes while the daemon works on this ring.
  [[nodiscard]] std::uint32_t DaemonProgress() const { return header_->progress.load(); }

 private:
  Trainer(pid_t pid, RingHeader* header);

  pid_t pid_;
  RingHeader* header_;
  // Readable once the trainer is dead, even if its forked workers keep the socket open. Invalid
  // before Linux 5.3.
  UniqueFd death_;
};

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_LINK_TRAINER_H_
