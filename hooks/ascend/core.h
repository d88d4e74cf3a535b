// Holds the state that the C API, the preload shim and MindSpore's hooks share: the session, its
// step, and which caller marks the steps.
//
// Threading: only one thread may call at a time, so entry_points.cc holds a lock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>

#include "hooks/ascend/dump_switch.h"
#include "hooks/ascend/host_calls.h"
#include "hooks/ascend/own_session.h"
#include "hooks/ascend/session_calls.h"

namespace tensortap::ascend {

class Core {
 public:
  // These implement the C API. Open replaces any session that the core opened by itself.
  OwnSession Open(const char* config);
  void Close();
  void SetRank(std::int32_t rank, std::int32_t world_size);
  bool Start();
  void Stop();
  void SetStep(std::int64_t step);
  [[nodiscard]] std::int64_t step() const { return step_; }
  [[nodiscard]] bool is_caller_controlled() const {
    return driver_ == Driver::kProgram || driver_ == Driver::kPython;
  }

  // Uses the Python package's session, which the package starts, stops and steps itself. The
  // package calls Start after starting its session, and calls Stop and SetStep before doing the
  // same to its session. If the session's level is not L2, Borrow only closes a session that the
  // core opened.
  void Borrow(const SessionCalls& calls);
  // Call these around the one API call that the config may name.
  void EnterApi();
  void LeaveApi();

  // These implement MindSpore's hooks. The kernels' names are read only during the call.
  void BeginGraph(std::uint32_t device, std::int64_t step, std::span<const char* const> kernels,
                  bool runs_kernel_by_kernel);
  void EndGraph();

  // Call these around an ACL call that the preload shim intercepted. BeforeHostCall returns whether
  // to make that call.
  bool BeforeHostCall(const HostCall& call);
  void AfterHostCall(const HostCall& call, int result);

  [[nodiscard]] bool has_window() const { return switch_.has_window(); }

  // Returns the core for a forked child, which leaves this one's session and window alone.
  [[nodiscard]] Core* ForChild() const;

 private:
  enum class Driver : std::uint8_t { kNobody, kWholeRun, kMindSpore, kProgram, kPython };

  void AdoptOwn(const OwnSession& own, Driver driver);
  void Adopt(const SessionCalls& calls, Driver driver, std::int64_t first_step);
  bool AttachFromEnvironment(Driver driver, const char* framework);
  void AfterAclInit(StepSource steps);
  [[nodiscard]] bool ShouldStandBy() const;
  void Update(std::span<const char* const> graph_kernels = {});
  [[nodiscard]] bool owns_session() const {
    return calls_ != nullptr && driver_ != Driver::kPython;
  }

  DumpSwitch switch_;
  // No session is freed, since a late chunk may still arrive for it.
  std::deque<SessionCalls> sessions_;
  const SessionCalls* calls_ = nullptr;
  Driver driver_ = Driver::kNobody;
  bool may_attach_itself_ = true;

  std::int64_t first_step_ = 0;
  std::int64_t step_ = 0;
  bool is_started_ = false;
  int open_api_calls_ = 0;
  bool is_in_graph_ = false;

  // Each of these is a reason to arm a dump outside the recorded steps.
  bool awaits_models_ = false;
  bool awaits_first_operator_ = false;
  bool began_idle_ = false;
  bool is_in_new_graph_ = false;
  // Each graph is known by a hash of its kernels' names.
  std::unordered_set<std::size_t> graphs_seen_;
};

}  // namespace tensortap::ascend
