// Reads one trainer's ring. It decodes each record, hands it to the open step, and acknowledges the
// trainer's stop() and step(). It knows no kind of output; daemon/session/step_factory.h does.
//
// Threading: one caller at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "daemon/ring/ring_reader.h"
#include "daemon/session/step_factory.h"
#include "daemon/step/session_state.h"
#include "daemon/step/step_sink.h"
#include "daemon/takeover/takeover.h"
#include "proto/abi/records.h"

namespace tensortap {

class RingSession {
 public:
  // Publishes the first gate, unless the session takes over from a daemon that died. The arguments
  // must outlive the session.
  RingSession(SessionState& state, Takeover& takeover, StepFactory& factory);

  // If the session takes over, this brings it to the point at which the other daemon died. Call it
  // first. DataLoss: the replay log is corrupt, and only Finish may follow.
  absl::Status CatchUp();

  // Handles a bounded batch of records, commits them, and lets the trainer reuse their room.
  // DataLoss: the ring is corrupt, and only Finish may follow.
  absl::Status DrainBatch();
  // A batch reads at least this much, unless the ring runs empty.
  [[nodiscard]] std::size_t batch_bytes() const;

  // Ends the open step and lets go of the dump path. If the ring was corrupt, `fault` says how.
  void Finish(const absl::Status& fault);

 private:
  absl::Status Handle(const RingRecord& record);
  absl::Status HandleIdentity(std::string_view bytes);
  absl::Status HandleStart(std::string_view bytes);
  absl::Status HandleFlush(const RingRecord& record);
  absl::Status HandlePayloadBegin(std::string_view bytes);
  absl::Status HandlePayloadChunk(const RingRecord& record);
  absl::Status HandleValues(const RingRecord& record);

  void Apply(RecordKind kind, std::string_view bytes);
  // Applies the records that were waiting for a device's statistics. With `force`, it also applies
  // those whose statistics have not come.
  void ApplyHeldRecords(bool force);
  // Returns the ended step, so that the caller can choose when to free it.
  std::unique_ptr<StepSink> EndStep(std::string_view cut_short, bool discards = false);
  void Commit();
  void Acknowledge(std::uint64_t ticket);

  SessionState& state_;
  RingReader& ring_;
  RunState& run_;
  Takeover& takeover_;
  StepFactory& factory_;
  std::unique_ptr<StepSink> step_;
  std::uint64_t replayed_ticket_ = 0;  // The last flush in the replay log may be unanswered.
};

}  // namespace tensortap
