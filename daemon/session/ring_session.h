// The life of one ring: reads its records, and answers flushes. These parts have files of their
// own: opening and ending steps, taking over from another daemon, the task flight, Ascend's
// kernels, the training checks, and the disk's reserve and syncing.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_DAEMON_SESSION_RING_SESSION_H_
#define TENSORTAP_DAEMON_SESSION_RING_SESSION_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "daemon/checks/check_sink.h"
#include "daemon/dump/config_shelf.h"
#include "daemon/dump/step_recorder.h"
#include "daemon/flight/flight_window.h"
#include "daemon/output/step_syncer.h"
#include "daemon/ring/ring_reader.h"
#include "daemon/session/disk_reserve.h"
#include "daemon/session/output_budget.h"
#include "daemon/session/producer.h"
#include "daemon/session/status_board.h"
#include "daemon/session/step_trail.h"
#include "daemon/takeover/checkpoint.pb.h"
#include "daemon/takeover/interrupted_step.h"
#include "daemon/takeover/replay_log.h"
#include "proto/abi/gate.h"
#include "proto/abi/launcher_rank.h"
#include "proto/abi/records.h"

namespace tensortap {

class RingSession {
 public:
  // Publishes the first gate, which `configs` has, unless it resumes. The references must outlive
  // it. `changes` is what the folders of `configs` report to.
  RingSession(ProducerOptions options, const ConfigShelf& configs, RingReader& ring, ReplayLog& log,
              StatusBoard& board, std::shared_ptr<UnsyncedPaths> changes);

  // If it resumes, gets to where the daemon that died had been. Call it first.
  // DataLoss: the log is corrupt, and only Finish may follow.
  absl::Status CatchUp();

  // Takes in a bounded batch of records, journals them and gives their room back.
  // DataLoss: the ring is corrupt, and only Finish may follow.
  absl::Status DrainBatch();

  // For when the ring is empty and a core is free.
  void UseIdleTime() {
    if (step_ && is_recording_) step_->output().WarmUp();
  }

  // Writes the open step, and lets go of the dump path and the ring. `fault` is why the ring was
  // given up, if it was.
  void Finish(const absl::Status& fault);
  // After Finish: waits a few seconds at most for all that was written to be on the disk.
  // Destruction waits for the rest.
  void FinishSyncing();

  // Writes the newest so many held steps, or with 0 all, and the open one. A cause that comes again
  // gets the same answer.
  v1::FlightWrite WriteFlight(const v1::FlightCause& cause, std::uint32_t last_steps);

  // A batch reads at least this much, unless the ring runs empty.
  [[nodiscard]] std::size_t batch_bytes() const;
  [[nodiscard]] bool is_recording() const { return is_recording_; }
  [[nodiscard]] bool has_said_goodbye() const { return has_said_goodbye_; }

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

  // What the daemon that died had of the step that was open.
  struct Inheritance {
    std::optional<std::uint32_t> folder;  // Its diversion, if it has one.
    bool is_replayable;
    absl::flat_hash_set<std::uint64_t> payloads;
  };

  void SaveCheckpoint();
  void Restore(const saved::Checkpoint& state);
  absl::Status Replay(RecordKind kind, std::string_view bytes);
  void EndReplay();
  void InterruptStep(std::int64_t step);
  void PublishInterruptedStep(bool is_last);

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
  void Answer(std::uint64_t ticket);
  // Whether the open step is within --max-bytes, with that much more in files.
  bool IsWithinBudget(std::uint64_t file_bytes = 0);
  // Whether no step is to be recorded any more, under the current config.
  [[nodiscard]] bool has_finished() const {
    // With no room to write, the flight recorder can still raise its alarm.
    return run_.tally.at_overflow_limit() || (budget_.is_exhausted() && !is_flying());
  }
  [[nodiscard]] bool has_open_step() const { return step_ || interrupted_ || is_checking(); }
  [[nodiscard]] std::function<void()> KeepAlive() const;

  // Between steps. False if the generation is unknown.
  bool Select(std::uint32_t generation);
  [[nodiscard]] const Gate& gate() const { return *config_->gate; }
  [[nodiscard]] std::string job_name() const;

  void OpenStep(std::int64_t step);
  void NoteOpenedStep(std::int64_t step);
  absl::StatusOr<Folder> MakeStepFolder(DumpRoot& root, std::int64_t step, IdentityRecord identity,
                                        std::optional<std::uint32_t> inherited);
  // `cut_short` says why, or is empty for a step that has run as far as the user meant it to.
  [[nodiscard]] Manifest ManifestOfStep(std::string_view cut_short) const;
  absl::Status PublishStep(std::string_view cut_short, bool is_last = false);
  // The step's memory and the pages of its old files are freed with the result.
  std::unique_ptr<StepRecorder> EndStep(std::string_view cut_short);
  void AccountForStep(v1::StepSummary summary, const Folder* folder, const absl::Status& written);
  void NoteUnwritten(std::int64_t step);

  // Null if no step has that file open.
  KernelRecorder* RecorderOfKernelFile(std::uint64_t file);
  KernelRecorder* HearFromEndedStep();
  void TendEndedStep();
  void PublishEndedStep();
  void CloseEndedStep();

  [[nodiscard]] bool is_flying() const {
    return config_ != nullptr && config_->config.task() == v1::Config::TASK_FLIGHT &&
           !config_->config.idle();
  }
  [[nodiscard]] bool holds_open_step() const { return step_ && step_->output().is_held(); }
  std::uint64_t BytesToHold(std::int64_t step);
  // How many of the newest held steps to write, of `wanted`, or all for 0. Older ones give way to
  // --keep-steps and --max-bytes; `status` tells of the latter.
  std::size_t StepsToWrite(std::uint32_t wanted, absl::Status& status);
  // It takes step_ if that is still held.
  void HoldEndedStep(const v1::StepSummary& summary);
  void TendFlight();
  void WatchForHang();
  void NoteEarlyEnd(std::string_view sentence);
  void RaiseAlarmHere(v1::FlightCause::Kind kind, std::string_view text);
  void RaiseAlarm(v1::FlightCause cause);
  absl::Status WriteHeldStep(FlightWindow::Step& step, const v1::FlightCause& cause);
  absl::Status WriteOpenStep(const v1::FlightCause& cause);

  [[nodiscard]] bool is_checking() const { return checks_ && checks_->has_open_step(); }
  void MakeCheckSink();
  void OpenCheckStep(std::int64_t step);
  void ApplyToCheck(RecordKind kind, std::string_view bytes);
  void EndCheckStep(std::string_view cut_short);

  void TendStorage();
  void ReportSyncError(const absl::Status& status);
  // Whether the open step may write that much more. If not, it is cut.
  bool AdmitToDisk(DiskReserve::Demand demand);
  // The same, for the open step's kernels or the ended one's.
  bool AdmitKernelToDisk(const KernelRecorder& kernels, DiskReserve::Demand demand);
  void CutStepForLackOfRoom();
  void ReportLackOfRoom();
  bool SkipsForLackOfRoom(std::int64_t step);
  // How many of the newest `count` held steps the disk has room for.
  std::size_t FitHeldSteps(std::size_t count, const v1::FlightCause& cause, absl::Status& status);
  // After an error the step is either cut, and is to be written empty, or stays held.
  absl::Status FitOpenHeldStep();

  void ReportWriteError(const absl::Status& status);
  void UpdateStatus();

  const ProducerOptions options_;
  const ConfigShelf& configs_;
  RingReader& ring_;
  ReplayLog& log_;
  StatusBoard& board_;
  RunState run_;
  OutputBudget budget_;
  DiskReserve reserve_;
  StepSyncer syncer_;

  bool is_replaying_ = false;
  std::optional<Inheritance> inheritance_;      // Until the first step is opened.
  std::optional<InterruptedStep> interrupted_;  // In the place of step_.
  std::uint64_t replayed_ticket_ = 0;

  std::uint32_t generation_ = 0;
  std::shared_ptr<const ConfigShelf::Entry> config_;
  std::shared_ptr<Selection> selection_;
  std::map<std::uint32_t, std::uint64_t> overflows_;  // By generation, as of leaving it.

  IdentityRecord identity_ = kUnranked;
  std::unique_ptr<StepRecorder> step_;  // Null between steps, and in ones that aren't selected.
  std::optional<EndedStep> ended_;
  std::unique_ptr<CheckSink> checks_;  // In the place of step_, under a check that makes no dump.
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
  std::optional<std::int64_t> skipped_step_;  // It has begun, and the disk had no room for it.
  StepTrail trail_;
  JournalRemains remains_;
  std::chrono::steady_clock::time_point step_ended_;
  std::string problem_;

  FlightWindow window_;
  HangWatch hang_;
  std::deque<v1::FlightWrite> flight_writes_;
  std::optional<v1::FlightCause> awaited_cause_;  // Its step has yet to end here.
  std::string flight_path_;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SESSION_RING_SESSION_H_
