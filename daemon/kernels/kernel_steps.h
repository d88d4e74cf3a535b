// Records the steps of level L2, whose data are the files that a device's runtime dumps.
//
// The runtime may deliver a kernel's file after its step has ended. So an ended step lingers for a
// while, and its files are written again when more has come.
//
// Threading: one caller at a time.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "common/formats/manifest/manifest.h"
#include "daemon/dump/step_recorder.h"
#include "daemon/kernels/kernel_filter.h"
#include "daemon/kernels/kernel_recorder.h"
#include "daemon/output/disk_reserve.h"
#include "daemon/ring/ring_reader.h"
#include "daemon/step/session_state.h"
#include "daemon/step/step_sink.h"
#include "daemon/takeover/replay_log.h"

namespace tensortap {

class KernelSteps final : public SessionListener {
 public:
  // Both arguments must outlive this object, which must outlive its steps.
  KernelSteps(SessionState& state, ReplayLog& log) : state_(state), log_(log) {}

  // Opens the ledger's current step.
  std::unique_ptr<StepSink> OpenStep(std::optional<InheritedStep> inherited);

  // Takes a record of a kernel's file, whether or not a step is open, and returns nothing for any
  // other record. DataLoss: the record is malformed.
  std::optional<absl::Status> Handle(const RingRecord& record);

  // Writes the lingering step for the last time, if there is one.
  void CloseLingeringStep();

  void Tick() override;
  void Commit() override;
  void Flush(bool is_last) override;
  void BeforeStepEnds() override { CloseLingeringStep(); }
  void Save(saved::Checkpoint& checkpoint) const override;
  void Restore(const saved::Checkpoint& checkpoint) override;

 private:
  class KernelStep;

  struct LingeringStep {
    std::unique_ptr<StepRecorder> recorder;
    KernelRecorder* kernels;  // It is a part of `recorder`.
    Manifest manifest;
    std::chrono::steady_clock::time_point last_data;
    bool has_unpublished_data;
  };

  absl::Status BeginFile(std::string_view bytes);
  absl::Status AppendToFile(const RingRecord& record);
  absl::Status EndFile(std::string_view bytes);

  // These two return the recorder that gets a file's data, or null if there is none.
  KernelRecorder* RecorderOfFile(std::uint64_t file);
  KernelRecorder* UseLingeringStep();
  bool AdmitToDisk(const KernelRecorder& kernels, const DiskReserve::Demand& demand);
  void PublishLingeringStep();

  SessionState& state_;
  ReplayLog& log_;
  // The filter remembers what it has matched, so it is kept for as long as the config is.
  std::shared_ptr<KernelFilter> filter_;
  std::weak_ptr<Selection> selection_of_filter_;
  KernelStep* open_ = nullptr;
  std::optional<LingeringStep> lingering_;
  std::uint64_t last_file_ = 0;
  bool was_step_discarded_ = false;  // Its late kernels are then dropped without a notice.
};

}  // namespace tensortap
