// A session's latest status, which other threads can read without waiting for the session.
//
// Threading: every method may be called from any thread.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <string>

#include "daemon/ring/ring_reader.h"
#include "daemon/step/step_rates.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

class StatusBoard {
 public:
  static constexpr std::size_t kMaxHistory = 256;

  // `ring` must outlive the board.
  explicit StatusBoard(const RingReader& ring) : ring_(ring) {}

  // `change` must be quick.
  void Update(const std::function<void(v1::ProcessStatus&)>& change);
  void AddToHistory(const v1::StepSummary& summary);
  void CountWrittenStep(bool is_complete, const std::string& dump_path);

  // Returns the status as the session last set it, without the rates and the history.
  v1::ProcessStatus ReadWithoutRates();

  // Returns the status with the ring's present state, and with the last `history` recorded steps.
  v1::ProcessStatus Read(std::size_t history);

 private:
  void Refresh();

  const RingReader& ring_;

  std::mutex reading_;  // It is locked before mutex_.
  v1::ProcessStatus last_read_;
  StepRates::Time last_read_time_;

  std::timed_mutex mutex_;
  v1::ProcessStatus status_;
  StepRates rates_;
  std::deque<v1::StepSummary> history_;
};

}  // namespace tensortap
