// Queues the events for one link, so that a link that doesn't read them blocks nobody.
//
// Threading: every method may be called from any thread. Only Take blocks.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <optional>
#include <string>

#include "proto/rpc/daemon.pb.h"

namespace tensortap {

class Outbox {
 public:
  // Beyond this many waiting events, new notices are only counted, and orders are refused.
  static constexpr std::size_t kCapacity = 256;

  void PostNotice(std::string notice);
  void PostFlightWrite(v1::FlightWrite write);
  void PostChangeResult(v1::OwnChangeResult result);
  bool PostOrder(v1::GateOrder order);
  // Replaces any progress report that is still waiting.
  void PostProgress(v1::RingProgress progress);
  void Close();

  // Returns the oldest event, or nothing once the outbox is closed and empty.
  std::optional<v1::AttachEvent> Take();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<v1::AttachEvent> events_;
  std::optional<v1::RingProgress> progress_;
  std::size_t left_out_ = 0;
  bool closed_ = false;
};

}  // namespace tensortap
