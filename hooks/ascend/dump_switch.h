// Keeps the runtime's dump as it is wanted, and out of the way of the host's own.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_HOOKS_ASCEND_DUMP_SWITCH_H_
#define TENSORTAP_HOOKS_ASCEND_DUMP_SWITCH_H_

#include <optional>

#include "hooks/ascend/dump_config.h"
#include "hooks/ascend/host_calls.h"
#include "hooks/ascend/registration.h"
#include "hooks/ascend/session_calls.h"
#include "hooks/ascend/window.h"

namespace tensortap::ascend {

class DumpSwitch {
 public:
  // Dumps into the session, whose step has started. `calls` is never destroyed.
  void Record(const SessionCalls& calls, const DumpConfig& config);
  // Arms a dump whose chunks are thrown away. The runtime never dumps a model that was loaded with
  // none armed, and reads the overflow switch of single operators only at the first of them.
  void StandBy(DumpConfig config);
  void TurnOff();
  // Turns off, and waits for the last chunks.
  void Drain();
  // Also gives the callback back.
  void Release();

  [[nodiscard]] bool has_window() const { return window_.config() != nullptr; }

  // The first says whether to make the call.
  bool BeforeHostCall(const HostCall& call);
  void AfterHostCall(const HostCall& call, int result);

  // For just after aclInit.
  void NoteThatNothingHasRun();

  // For a forked child, which lacks the runtime's threads, and so can't close this one's window.
  [[nodiscard]] DumpSwitch ForChild() const;

 private:
  void Want(const SessionCalls* destination, const std::optional<DumpConfig>& config);
  void Report(const Problem& problem) const;
  void Open();
  std::optional<Problem> TryToOpen();
  void Close();
  void NoteHostSuccess(const HostCall& call);

  std::optional<DumpConfig> wanted_;
  const SessionCalls* destination_ = nullptr;  // Null unless recording.
  std::optional<Problem> awaits_acl_init_;
  bool needs_draining_ = false;

  Window window_;
  Registration registration_;
  bool host_has_window_ = false;
  bool host_dumps_until_finalize_ = false;  // aclInit's config armed it.
  bool acl_is_finalized_ = false;
  bool overflow_was_armed_first_ = false;
};

}  // namespace tensortap::ascend

#endif  // TENSORTAP_HOOKS_ASCEND_DUMP_SWITCH_H_
