// Opens and closes the runtime's dump as needed, without disturbing the host program's own dump.
//
// Threading: only one thread may call at a time.
#pragma once

#include <optional>

#include "hooks/ascend/dump_config.h"
#include "hooks/ascend/host_calls.h"
#include "hooks/ascend/registration.h"
#include "hooks/ascend/session_calls.h"
#include "hooks/ascend/window.h"

namespace tensortap::ascend {

class DumpSwitch {
 public:
  // Dumps into the session, whose step must have started. `calls` must never be destroyed.
  void Record(const SessionCalls& calls, const DumpConfig& config);
  // Arms a dump whose chunks are discarded. This is needed because the runtime never dumps a model
  // that was loaded with no dump armed, and reads the overflow switch only at the first operator.
  void StandBy(DumpConfig config);
  void TurnOff();
  // Turns the dump off, and waits for the last chunks.
  void Drain();
  // Drains the dump, and restores the host's callback.
  void Release();

  [[nodiscard]] bool has_window() const { return window_.config() != nullptr; }

  // BeforeHostCall returns whether to make the host's call.
  bool BeforeHostCall(const HostCall& call);
  void AfterHostCall(const HostCall& call, int result);

  // Call this just after aclInit.
  void NoteThatNothingHasRun();

  // Returns a switch for a forked child, which lacks the runtime's threads and so can't close this
  // switch's window.
  [[nodiscard]] DumpSwitch ForChild() const;

 private:
  void Want(const SessionCalls* destination, const std::optional<DumpConfig>& config);
  void Report(const Problem& problem) const;
  void Open();
  std::optional<Problem> TryToOpen();
  void Close();
  void NoteHostSuccess(const HostCall& call);

  std::optional<DumpConfig> wanted_;
  const SessionCalls* destination_ = nullptr;  // This is null unless chunks are recorded.
  std::optional<Problem> awaits_acl_init_;
  bool needs_draining_ = false;

  Window window_;
  Registration registration_;
  bool host_has_window_ = false;
  bool host_dumps_until_finalize_ = false;  // The config given to aclInit armed a dump.
  bool acl_is_finalized_ = false;
  bool overflow_was_armed_first_ = false;
};

}  // namespace tensortap::ascend
