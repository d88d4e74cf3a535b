#include "hooks/ascend/core.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string_view>
#include <utility>

#include "client/standard_error.h"

namespace tensortap::ascend {
namespace {

constexpr char kNoApis[] =
    "No kernel is dumped, as `list` names an API call, and tensortap can't see this program's API "
    "calls. Name kernels in `list` instead, or leave it empty.";
constexpr char kKernelByKernel[] =
    "MindSpore runs this graph kernel by kernel, which bypasses CANN's dump. Use jit_level O2, or "
    "tensortap.mindspore.PrecisionDebugger.";

void PrintMessage(std::string_view lines) {
  while (!lines.empty()) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    dprintf(StandardErrorFd(), "tensortap: %.*s\n", static_cast<int>(line.size()), line.data());
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
  }
}

std::size_t HashOf(std::span<const char* const> names) {
  std::size_t hash = 0;
  for (const char* name : names) hash = (31 * hash) + std::hash<std::string_view>()(name);
  return hash;
}

}  // namespace

OwnSession Core::Open(const char* config) {
  if (is_caller_controlled()) {
    return {.message = "This process has a dump open already. Call tt_ascend_close first."};
  }
  Close();
  OwnSession own = OwnSession::Open(config, "acl");
  if (own.session != nullptr) {
    awaits_models_ = true;
    AdoptOwn(own, Driver::kProgram);
  }
  return own;
}

void Core::Close() {
  Stop();
  calls_ == nullptr ? switch_.TurnOff() : switch_.Release();
  if (owns_session()) tt_close(calls_->session);
  calls_ = nullptr;
  driver_ = Driver::kNobody;
  may_attach_itself_ = began_idle_ = is_in_graph_ = awaits_models_ = awaits_first_operator_ = false;
}

void Core::SetRank(std::int32_t rank, std::int32_t world_size) {
  if (owns_session()) tt_set_rank(calls_->session, rank, world_size);
  Update();
}

bool Core::Start() {
  if (calls_ == nullptr) return false;
  is_started_ = !owns_session() || tt_start(calls_->session);
  awaits_models_ = false;
  if (is_started_ && owns_session() && calls_->DumpsOneApi()) calls_->ReportMissing(kNoApis);
  Update();
  return is_started_;
}

void Core::Stop() {
  if (!std::exchange(is_started_, false)) return;
  open_api_calls_ = 0;
  switch_.Drain();
  if (owns_session()) tt_stop(calls_->session);
}

void Core::SetStep(std::int64_t step) {
  Stop();
  step_ = step;
  awaits_models_ = false;
  if (owns_session()) tt_set_step(calls_->session, step);
  Update();
}

void Core::Borrow(const SessionCalls& calls) {
  const bool dumps_kernels = calls.Setting(TT_SETTING_LEVEL) == TT_LEVEL_KERNELS;
  if (dumps_kernels || !is_caller_controlled()) Close();
  if (dumps_kernels) Adopt(calls, Driver::kPython, 0);
}

void Core::EnterApi() {
  ++open_api_calls_;
  Update();
}

void Core::LeaveApi() {
  open_api_calls_ = std::max(open_api_calls_ - 1, 0);
  Update();
}

void Core::BeginGraph(std::uint32_t device, std::int64_t step, std::span<const char* const> kernels,
                      bool runs_kernel_by_kernel) {
  if (driver_ == Driver::kWholeRun) {
    Stop();
    driver_ = Driver::kMindSpore;
  }
  if (driver_ == Driver::kNobody && !AttachFromEnvironment(Driver::kMindSpore, "mindspore")) return;
  if (driver_ == Driver::kMindSpore) {
    if (first_step_ + step != step_) SetStep(first_step_ + step);
    SetAscendRank(calls_->session, device);
    is_started_ = tt_start(calls_->session);
    if (is_started_ && calls_->DumpsOneApi()) calls_->ReportMissing(kNoApis);
  }
  if (runs_kernel_by_kernel) {
    if (is_started_) calls_->ReportMissing(kKernelByKernel);
    return;
  }
  is_in_graph_ = true;
  is_in_new_graph_ = began_idle_ && graphs_seen_.insert(HashOf(kernels)).second;
  Update(kernels);
}

void Core::EndGraph() {
  is_in_graph_ = false;
  if (driver_ == Driver::kMindSpore) Stop();
  Update();
}

bool Core::BeforeHostCall(const HostCall& call) {
  if (call.function == kHostInit && call.steps == kStepsFromPython && driver_ == Driver::kNobody &&
      may_attach_itself_ && VariablesMayCheckOverflow()) {
    // The package attaches at the first step, which is too late for the overflow switch.
    const OwnSession own = OwnSession::Open(nullptr, "pytorch");
    if (tt_get_setting(own.session, TT_SETTING_TASK) == TT_TASK_OVERFLOW_CHECK) {
      switch_.StandBy(DumpConfig::Of({.session = own.session}, {}));
    }
    tt_free(own.session);
  }
  return switch_.BeforeHostCall(call);
}

void Core::AfterHostCall(const HostCall& call, int result) {
  switch_.AfterHostCall(call, result);
  if (call.function == kHostInit && (result == 0 || result == kAclRepeatInitialise)) {
    AfterAclInit(call.steps);
    if (result == 0) switch_.NoteThatNothingHasRun();
  }
  if (call.function == kHostFinalize && result == 0 && driver_ == Driver::kWholeRun) Stop();
}

Core* Core::ForChild() const {
  auto* const child = new Core;
  child->switch_ = switch_.ForChild();
  child->may_attach_itself_ = may_attach_itself_;
  return child;
}

void Core::AdoptOwn(const OwnSession& own, Driver driver) {
  SetAscendRank(own.session, std::nullopt);
  began_idle_ = own.is_idle;
  Adopt({.session = own.session}, driver, own.first_step);
}

void Core::Adopt(const SessionCalls& calls, Driver driver, std::int64_t first_step) {
  calls_ = &sessions_.emplace_back(calls);
  driver_ = driver;
  may_attach_itself_ = false;
  step_ = first_step_ = first_step;
  if (owns_session()) tt_set_step(calls.session, step_);
  awaits_first_operator_ = calls.ChecksOverflow();
  Update();
}

bool Core::AttachFromEnvironment(Driver driver, const char* framework) {
  if (!std::exchange(may_attach_itself_, false)) return false;
  const OwnSession own = OwnSession::Open(nullptr, framework);
  const bool is_attached = own.result == TT_OPEN_ATTACHED;
  const bool is_refused = own.result == TT_OPEN_REFUSED && !own.has_other_level;
  PrintMessage(is_attached || is_refused ? own.message
                                         : "no kernel will be dumped: " + own.message);
  if (is_refused) {
    // A bad config ends the job now, before any work is lost. exit() is unsafe here, because the
    // runtime's threads are running.
    std::fflush(nullptr);
    _exit(EXIT_FAILURE);
  }
  if (is_attached) AdoptOwn(own, driver);
  return is_attached;
}

void Core::AfterAclInit(StepSource steps) {
  if (driver_ == Driver::kNobody && steps == kStepsFromNobody && VariablesGiveConfig() &&
      AttachFromEnvironment(Driver::kWholeRun, "acl")) {
    const std::int64_t step = tt_next_selected_step(calls_->session, first_step_);
    if (step > first_step_) SetStep(step);
  }
  if (driver_ == Driver::kWholeRun) Start();
}

bool Core::ShouldStandBy() const {
  // An idle job may be asked for any step, but should otherwise run at full speed.
  if (began_idle_ && (awaits_models_ || (is_in_graph_ && is_in_new_graph_))) return true;
  return (is_in_graph_ || awaits_models_ || awaits_first_operator_) &&
         calls_->next_selected_step(calls_->session, step_) >= 0;
}

void Core::Update(std::span<const char* const> graph_kernels) {
  if (calls_ == nullptr) return;
  if (is_started_ && (open_api_calls_ > 0 || !calls_->DumpsOneApi())) {
    DumpConfig config = DumpConfig::Of(*calls_, graph_kernels);
    if (driver_ == Driver::kWholeRun) config.iterations = SelectedIterations(*calls_, first_step_);
    awaits_first_operator_ = false;
    switch_.Record(*calls_, config);
  } else if (!is_started_ && ShouldStandBy()) {
    switch_.StandBy(DumpConfig::Of(*calls_, graph_kernels));
  } else {
    switch_.TurnOff();
  }
}

}  // namespace tensortap::ascend
