// Records the steps of the monitor and of the gradient probe, which write tables and make no dump.
//
// Threading: one caller at a time.
#pragma once

#include <memory>
#include <optional>

#include "daemon/checks/check_sink.h"
#include "daemon/step/session_state.h"
#include "daemon/step/step_sink.h"

namespace tensortap {

class CheckSteps final : public SessionListener {
 public:
  // `state` must outlive this object, which must outlive its steps.
  explicit CheckSteps(SessionState& state);

  // Returns whether the trainer attached for such a check. If so, it keeps that config for good.
  [[nodiscard]] bool is_active() const { return sink_ != nullptr; }

  // Opens the ledger's current step.
  std::unique_ptr<StepSink> OpenStep(const std::optional<InheritedStep>& inherited);

  void Close() override { sink_.reset(); }
  void Describe(v1::ProcessStatus& status) override;
  void Restore(const saved::Checkpoint& checkpoint) override;

 private:
  SessionState& state_;
  std::unique_ptr<CheckSink> sink_;
};

}  // namespace tensortap
