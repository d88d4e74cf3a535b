#include "hooks/ascend/dump_switch.h"

#include <string>
#include <utility>
#include <vector>

#include "hooks/ascend/acl_lookup.h"
#include "hooks/ascend/chunk_router.h"
#include "hooks/ascend/text_file.h"

namespace tensortap::ascend {
namespace {

constexpr char kOverflowSwitchIsReadOnce[] =
    "The runtime reads the overflow switch for single operators only once, at the first operator. "
    "If an operator ran before tensortap attached, overflows in single operators are not detected. "
    "Start the job with `tensortap run`, which attaches early enough for torch_npu and for "
    "programs linked to CANN.";

// Returns whether the acl.json arms a dump. A "dump_scene" is an exception dump, which may run
// beside ours and so doesn't count.
bool ArmsADump(const char* acl_config_path) {
  if (acl_config_path == nullptr) return false;
  const std::string text = ReadFileStart(acl_config_path);
  return text.find(R"("dump_path")") != std::string::npos &&
         text.find(R"("dump_scene")") == std::string::npos;
}

}  // namespace

void DumpSwitch::Record(const SessionCalls& calls, const DumpConfig& config) {
  Want(&calls, config);
}

void DumpSwitch::StandBy(DumpConfig config) {
  config.iterations = kNoIteration;
  Want(nullptr, config);
}

void DumpSwitch::TurnOff() { Want(nullptr, std::nullopt); }

void DumpSwitch::Drain() {
  TurnOff();
  if (std::exchange(needs_draining_, false)) AwaitLateChunks();
}

void DumpSwitch::Release() {
  Drain();
  Routes().own = nullptr;
  if (has_window() || host_has_window_ || host_dumps_until_finalize_) return;
  registration_.Release(Acl::Find());
}

bool DumpSwitch::BeforeHostCall(const HostCall& call) {
  if (call.function == kHostUnregisterCallback) return registration_.HostUnregisters();
  // Our window is closed first, so that the host gets the result that it would get without us.
  if (call.function != kHostInit && call.function != kHostRegisterCallback) Close();
  if (call.function == kHostFinalize && std::exchange(needs_draining_, false)) AwaitLateChunks();
  return true;
}

void DumpSwitch::AfterHostCall(const HostCall& call, int result) {
  if (result == 0) NoteHostSuccess(call);
  Open();
}

void DumpSwitch::NoteHostSuccess(const HostCall& call) {
  switch (call.function) {
    case kHostInit:
      acl_is_finalized_ = false;
      host_dumps_until_finalize_ = ArmsADump(static_cast<const char*>(call.argument));
      awaits_acl_init_.reset();
      break;
    case kHostFinalize:
      acl_is_finalized_ = true;
      [[fallthrough]];
    case kHostFinalizeDump:
      host_has_window_ = host_dumps_until_finalize_ = false;
      break;
    case kHostInitDump:
      host_has_window_ = true;
      break;
    case kHostRegisterCallback:
      Registration::HostRegistered(
          reinterpret_cast<ChunkCallback>(const_cast<void*>(call.argument)));
      break;
    default:
      break;
  }
}

void DumpSwitch::NoteThatNothingHasRun() {
  overflow_was_armed_first_ |= window_.config() != nullptr && window_.config()->checks_overflow;
}

DumpSwitch DumpSwitch::ForChild() const {
  Routes().own = Routes().hosts = nullptr;
  DumpSwitch child;
  child.registration_ = registration_;
  return child;
}

void DumpSwitch::Want(const SessionCalls* destination, const std::optional<DumpConfig>& config) {
  if (destination != destination_ || config != wanted_) {
    Close();
    if (awaits_acl_init_) Report(*awaits_acl_init_);
    awaits_acl_init_.reset();
    wanted_ = config;
    destination_ = destination;
    Routes().hosts = destination;
  }
  Open();
}

void DumpSwitch::Report(const Problem& problem) const {
  if (destination_ != nullptr) destination_->ReportMissing(problem.sentence.c_str());
}

void DumpSwitch::Open() {
  if (window_.is_overdue()) Close();
  if (!wanted_ || window_.config() != nullptr || acl_is_finalized_) return;
  // The route is not cleared when the dump is turned off, so that late chunks still arrive.
  Routes().own = destination_;
  std::optional<Problem> problem = TryToOpen();
  if (destination_ == nullptr) return;
  if (!problem) {
    needs_draining_ = true;
  } else if (problem->ends_at_acl_init) {
    awaits_acl_init_ = std::move(problem);
  } else {
    Report(*problem);
  }
}

std::optional<Problem> DumpSwitch::TryToOpen() {
  if (!IsAclLoaded()) {
    return Problem{.sentence =
                       "No kernel is dumped, as libascendcl.so was not loaded when recording "
                       "started. Level L2 needs an Ascend NPU, and the program must set its device "
                       "first. `tensortap doctor` shows what is installed.",
                   .ends_at_acl_init = true};
  }
  const Acl acl = Acl::Find();
  if (!acl.lacks.empty()) {
    return Problem{"No kernel is dumped, as this CANN lacks " + std::string(acl.lacks) +
                   ". Install CANN 8.1 or later. `tensortap doctor` shows what was found."};
  }
  const bool host_is_dumping = host_has_window_ || host_dumps_until_finalize_;
  if (const int error = registration_.Claim(acl, !host_is_dumping)) {
    return CallFailed("acldumpRegCallback", error);
  }
  return host_is_dumping ? HostIsDumping() : window_.Open(acl, *wanted_);
}

void DumpSwitch::Close() {
  const bool checked_overflow = window_.config() != nullptr && window_.config()->checks_overflow;
  std::vector<Problem> problems = window_.Close();
  // The chunks that an overdue window still delivers belong to no recorded step.
  if (window_.is_overdue()) Routes().own = nullptr;
  if (Routes().saw_malformed.exchange(false)) {
    problems.push_back(
        {"Kernels are missing, as the runtime gave the callback a chunk whose lengths disagree. "
         "This version of CANN may use another layout for acldumpChunk."});
  }
  if (destination_ == nullptr) return;
  for (const Problem& problem : problems) Report(problem);
  if (checked_overflow && !overflow_was_armed_first_) {
    destination_->send_unseen(destination_->session, 0, kOverflowSwitchIsReadOnce);
  }
}

}  // namespace tensortap::ascend
