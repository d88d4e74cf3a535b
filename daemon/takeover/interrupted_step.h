// A step that was open when its daemon died, and that can't be replayed. Its files are rebuilt from
// the journal, and the records that come for it afterwards are only counted.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_DAEMON_TAKEOVER_INTERRUPTED_STEP_H_
#define TENSORTAP_DAEMON_TAKEOVER_INTERRUPTED_STEP_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "common/files/folder.h"
#include "daemon/step/session_state.h"
#include "daemon/step/step_sink.h"
#include "daemon/takeover/replay_log.h"

namespace tensortap {

class InterruptedStep final : public StepSink {
 public:
  // Stands for the ledger's current step. The references must outlive it.
  InterruptedStep(SessionState& state, const ReplayLog& log, const InheritedStep& inherited);

  void Start() override {}
  void Pause() override;
  void End(std::string_view cut_short) override;
  void Apply(RecordKind /*kind*/, std::string_view /*record*/) override {}
  bool Admit(std::uint64_t /*file_bytes*/) override { return false; }
  void EndReplay() override { Pause(); }
  [[nodiscard]] bool is_recording() const override { return false; }

 private:
  // These two return DataLoss if the daemon died before it had written anything of the step.
  absl::Status RebuildFiles();
  absl::Status Publish();

  SessionState& state_;
  const ReplayLog& log_;
  std::optional<Folder> folder_;  // It is unset if the step never got a folder.
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_TAKEOVER_INTERRUPTED_STEP_H_
