// The life of one ring: reads its records, opens and ends steps, and answers flushes.
//
// Threading: one caller at a time, but any may call Status.
#ifndef TENSORTAP_DAEMON_INGEST_RING_SESSION_H_
#define TENSORTAP_DAEMON_INGEST_RING_SESSION_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "daemon/ingest/producer.h"
#include "daemon/ingest/ring_reader.h"
#include "daemon/ingest/step_recorder.h"
#include "daemon/sinks/dump_root.h"
#include "proto/gate.h"
#include "proto/records.h"

namespace tensortap {

class RingSession {
 public:
  // Publishes the gate. `ring` must outlive it.
  RingSession(ProducerOptions options, std::unique_ptr<Gate> gate, DumpRoot root, RingReader& ring);

  // Takes in a bounded batch of records, journals them and gives their room back.
  // DataLoss: the ring is corrupt, and only Finish may follow.
  absl::Status DrainBatch();

  // Writes the open step, and lets go of the dump path and the ring. `fault` is why the ring was
  // given up, if it was.
  void Finish(const absl::Status& fault);

  // A batch reads at least this much, unless the ring runs empty.
  [[nodiscard]] std::size_t batch_bytes() const;
  [[nodiscard]] bool is_recording() const { return is_recording_; }
  [[nodiscard]] ProducerStatus Status() const;

 private:
  absl::Status Handle(const RingRecord& record);
  absl::Status HandleIdentity(std::string_view bytes);
  absl::Status HandleStart(std::string_view bytes);
  absl::Status HandleFlush(std::string_view bytes);
  absl::Status HandlePayloadBegin(std::string_view bytes);
  absl::Status HandlePayloadChunk(const RingRecord& record);
  absl::Status HandleValues(const RingRecord& record);

  void Apply(RecordKind kind, std::string_view bytes);
  void ApplyHeldRecords(bool force);
  void Commit();

  void OpenStep(std::int64_t step);
  // `cut_short` says why, or is empty for a step that has run as far as the user meant it to.
  absl::Status PublishStep(std::string_view cut_short);
  // The step's memory and the pages of its old files are freed with the result.
  std::unique_ptr<StepRecorder> EndStep(std::string_view cut_short);

  void ReportWriteError(const absl::Status& status);
  void UpdateStatus();

  const ProducerOptions options_;
  const std::unique_ptr<Gate> gate_;  // Our own copy.
  RingReader& ring_;
  std::optional<DumpRoot> root_;
  RunState run_;

  IdentityRecord identity_{.rank = kNoRank, .world_size = 1};
  std::unique_ptr<StepRecorder> step_;  // Null between steps, and in ones that aren't selected.
  std::int64_t step_number_ = 0;
  std::int32_t step_rank_ = kNoRank;
  bool is_recording_ = false;
  bool has_identity_ = false;  // It comes with the first start().
  bool has_opened_a_step_ = false;
  std::uint64_t dropped_records_ = 0;  // As of the last flush.
  std::uint64_t dropped_before_step_ = 0;
  std::vector<std::int64_t> unwritten_steps_;
  std::string journal_buffer_;
  std::string problem_;

  mutable std::mutex status_mutex_;
  ProducerStatus status_;  // Guarded by status_mutex_.
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_INGEST_RING_SESSION_H_
