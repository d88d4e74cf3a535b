// Carries a ring's bytes to a daemon that can't share its memory, and the daemon's progress back.
// Room is given back only as the daemon journals, so the trainer sees no difference.
#pragma once

#include <atomic>
#include <thread>

#include "client/rpc/attach_call.h"
#include "proto/abi/ring_layout.h"
#include "proto/rpc/daemon.pb.h"

namespace tensortap {

void ApplyProgress(const v1::RingProgress& progress, RingHeader& ring);

// Ownership: a RingPump must last until the process ends, since its thread may be stuck on a
// daemon.
class RingPump {
 public:
  RingPump(RingHeader& ring, AttachCall& call);

  // Makes the thread send the remaining bytes, and then tell the daemon that the trainer is gone.
  // Doesn't wait.
  void Finish();

 private:
  void Run();

  RingHeader& ring_;
  AttachCall& call_;
  std::atomic<bool> finishing_ = false;
  std::thread thread_;  // The thread is declared last, since it uses the other members.
};

}  // namespace tensortap
