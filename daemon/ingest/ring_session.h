// The life of one ring: reads its records, opens and ends steps, and answers flushes.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_DAEMON_INGEST_RING_SESSION_H_
#define TENSORTAP_DAEMON_INGEST_RING_SESSION_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "daemon/ingest/config_shelf.h"
#include "daemon/ingest/producer.h"
#include "daemon/ingest/ring_reader.h"
#include "daemon/ingest/status_board.h"
#include "daemon/ingest/step_recorder.h"
#include "proto/gate.h"
#include "proto/launcher_rank.h"
#include "proto/records.h"

namespace tensortap {

class RingSession {
 public:
  // Publishes the first gate, which `configs` has. The references must outlive it.
  RingSession(ProducerOptions options, const ConfigShelf& configs, RingReader& ring,
              StatusBoard& board);

  // Takes in a bounded batch of records, journals them and gives their room back.
  // DataLoss: the ring is corrupt, and only Finish may follow.
  absl::Status DrainBatch();

  // Writes the open step, and lets go of the dump path and the ring. `fault` is why the ring was
  // given up, if it was.
  void Finish(const absl::Status& fault);

  // A batch reads at least this much, unless the ring runs empty.
  [[nodiscard]] std::size_t batch_bytes() const;
  [[nodiscard]] bool is_recording() const { return is_recording_; }

 private:
  // A step of kernels that has ended. It is kept for a while, as the runtime may still deliver.
  struct EndedStep {
    std::shared_ptr<const ConfigShelf::Entry> config;
    std::shared_ptr<Selection> selection;
    std::unique_ptr<StepRecorder> recorder;
    Manifest manifest;
    std::chrono::steady_clock::time_point last_heard;
    bool has_news;
  };

  absl::Status Handle(const RingRecord& record);
  absl::Status HandleIdentity(std::string_view bytes);
  absl::Status HandleStart(std::string_view bytes);
  absl::Status HandleFlush(std::string_view bytes);
  absl::Status HandlePayloadBegin(std::string_view bytes);
  absl::Status HandlePayloadChunk(const RingRecord& record);
  absl::Status HandleKernelFileBegin(std::string_view bytes);
  absl::Status HandleKernelFileData(const RingRecord& record);
  absl::Status HandleKernelFileEnd(std::string_view bytes);
  absl::Status HandleValues(const RingRecord& record);

  void Apply(RecordKind kind, std::string_view bytes);
  void ApplyHeldRecords(bool force);
  void Commit();

  // Between steps. False if the generation is unknown.
  bool Select(std::uint32_t generation);
  [[nodiscard]] const Gate& gate() const { return *config_->gate; }
  [[nodiscard]] std::string job_name() const;

  void OpenStep(std::int64_t step);
  // `cut_short` says why, or is empty for a step that has run as far as the user meant it to.
  [[nodiscard]] Manifest ManifestOfStep(std::string_view cut_short) const;
  absl::Status PublishStep(std::string_view cut_short);
  // The step's memory and the pages of its old files are freed with the result.
  std::unique_ptr<StepRecorder> EndStep(std::string_view cut_short);

  // Null if no step has that file open.
  KernelRecorder* RecorderOfKernelFile(std::uint64_t file);
  KernelRecorder* HearFromEndedStep();
  void TendEndedStep();
  void PublishEndedStep();
  void CloseEndedStep();

  void ReportWriteError(const absl::Status& status);
  void UpdateStatus();

  const ProducerOptions options_;
  const ConfigShelf& configs_;
  RingReader& ring_;
  StatusBoard& board_;
  RunState run_;

  std::uint32_t generation_ = 0;
  std::shared_ptr<const ConfigShelf::Entry> config_;
  std::shared_ptr<Selection> selection_;
  std::map<std::uint32_t, std::uint64_t> overflows_;  // By generation, as of leaving it.

  IdentityRecord identity_ = kUnranked;
  std::unique_ptr<StepRecorder> step_;  // Null between steps, and in ones that aren't selected.
  std::optional<EndedStep> ended_;
  std::uint64_t last_kernel_file_ = 0;
  std::int64_t step_number_ = 0;
  std::int32_t step_rank_ = kNoRank;
  bool is_recording_ = false;
  bool has_identity_ = false;  // It comes with the first start().
  bool has_opened_a_step_ = false;
  bool has_said_goodbye_ = false;
  std::uint64_t calls_before_step_ = 0;
  std::uint64_t dropped_records_ = 0;  // As of the last flush.
  std::uint64_t dropped_before_step_ = 0;
  std::vector<std::int64_t> unwritten_steps_;
  JournalRemains remains_;
  std::chrono::steady_clock::time_point step_ended_;
  std::string problem_;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_INGEST_RING_SESSION_H_
