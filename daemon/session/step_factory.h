// Decides whether a step is recorded, and by which kind of StepSink. This is the only class that
// knows every kind of output, so a new kind is added here.
//
// Threading: one caller at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "common/formats/tensor/tensor_encoding.h"
#include "daemon/checks/check_steps.h"
#include "daemon/flight/flight_recorder.h"
#include "daemon/kernels/kernel_steps.h"
#include "daemon/ring/ring_reader.h"
#include "daemon/step/session_state.h"
#include "daemon/step/step_sink.h"
#include "daemon/takeover/replay_log.h"
#include "daemon/takeover/takeover.h"
#include "proto/abi/records.h"

namespace tensortap {

class StepFactory {
 public:
  // Adds each kind of output to the session's listeners. The arguments must outlive the factory,
  // which must outlive the steps that it opens.
  StepFactory(SessionState& state, ReplayLog& log, Takeover& takeover);

  // Returns null if the step is not to be recorded.
  std::unique_ptr<StepSink> Open(const StartRecord& start);

  // Some kinds of record belong to one kind of output, which decodes them itself. This handles such
  // a record, and returns nothing for any other. DataLoss: the record is malformed.
  std::optional<absl::Status> HandleOwnRecord(const RingRecord& record) {
    return kernels_.Handle(record);
  }

  // Returns the file format for a saved tensor, or null if its type or shape is impossible.
  [[nodiscard]] std::unique_ptr<TensorEncoding> EncodingFor(
      ElementType type, std::span<const std::int64_t> shape) const;

  FlightRecorder& flight_recorder() { return flight_; }

 private:
  SessionState& state_;
  ReplayLog& log_;
  Takeover& takeover_;
  CheckSteps checks_;
  KernelSteps kernels_;
  FlightRecorder flight_;
};

}  // namespace tensortap
