// The state that the three ways in share: the session, its step, and who marks the steps.
//
// Threading: one caller at a time; entry_points.cc holds the lock.
#ifndef TENSORTAP_HOOKS_ASCEND_CORE_H_
#define TENSORTAP_HOOKS_ASCEND_CORE_H_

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
  // The C API. It takes over from a session that the core opened by itself.
  OwnSession Open(const char* config);
  void Close();
  void SetRank(std::int32_t rank, std::int32_t world_size);
  bool Start();
  void Stop();
  void SetStep(std::int64_t step);
  [[nodiscard]] std::int64_t step() const { return step_; }
  [[nodiscard]] bool is_steered() const {
    return driver_ == Driver::kProgram || driver_ == Driver::kPython;
  }

  // For the Python package, which starts, stops and steps its session itself: it calls Start after
  // the session's start, and Stop and SetStep before the session's. A session of another
  // level only ends one that the core opened by itself.
  void Borrow(const SessionCalls& calls);
  // Around the one API call that the config may name.
  void EnterApi();
  void LeaveApi();

  // MindSpore's hooks. The names are read only during the call.
  void BeginGraph(std::uint32_t device, std::int64_t step, std::span<const char* const> kernels,
                  bool runs_kernel_by_kernel);
  void EndGraph();

  // Around a call that the preload shim saw. The first says whether to make it.
  bool BeforeHostCall(const HostCall& call);
  void AfterHostCall(const HostCall& call, int result);

  [[nodiscard]] bool has_window() const { return switch_.has_window(); }

  // Returns the core for a forked child, which leaves this one's session and window alone.
  [[nodiscard]] Core* ForChild() const;

 private:
  enum class Driver : std::uint8_t { kNobody, kWholeRun, kMindSpore, kProgram, kPython };

  void AdoptOwn(const OwnSession& own, Driver driver);
  void Adopt(const SessionCalls& calls, Driver driver, std::int64_t first_step);
  bool AttachAsVariablesSay(Driver driver, const char* framework);
  void AfterAclInit(StepSource steps);
  [[nodiscard]] bool ShouldStandBy() const;
  void Update(std::span<const char* const> graph_kernels = {});
  [[nodiscard]] bool owns_session() const {
    return calls_ != nullptr && driver_ != Driver::kPython;
  }

  DumpSwitch switch_;
  std::deque<SessionCalls> sessions_;  // None is freed, as a late chunk may still be on its way.
  const SessionCalls* calls_ = nullptr;
  Driver driver_ = Driver::kNobody;
  bool may_attach_itself_ = true;

  std::int64_t first_step_ = 0;
  std::int64_t step_ = 0;
  bool is_started_ = false;
  int open_api_calls_ = 0;
  bool is_in_graph_ = false;

  // The reasons to arm a dump outside the recorded steps.
  bool awaits_models_ = false;
  bool awaits_first_operator_ = false;
  bool began_idle_ = false;
  bool is_in_new_graph_ = false;
  std::unordered_set<std::size_t> graphs_seen_;  // Hashes of their kernels' names.
};

}  // namespace tensortap::ascend

#endif  // TENSORTAP_HOOKS_ASCEND_CORE_H_
