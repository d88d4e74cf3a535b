// Ties a session to a framework: which calls are intercepted, and when.
//
// Operators are intercepted only while recording is on. Modules are intercepted throughout a
// selected step, because their calls count even while it is off.
//
// Ownership: never destroyed; see reporter.h.
#ifndef TENSORTAP_HOOKS_NATIVE_BINDINGS_RECORDER_H_
#define TENSORTAP_HOOKS_NATIVE_BINDINGS_RECORDER_H_

#include <Python.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/tensortap.h"
#include "hooks/ascend/session_calls.h"
#include "hooks/native/calls/api_calls.h"
#include "hooks/native/calls/call_names.h"
#include "hooks/native/calls/cuda_graphs.h"
#include "hooks/native/calls/module_calls.h"
#include "hooks/native/calls/reporter.h"
#include "hooks/native/calls/stack_table.h"
#include "hooks/native/cpython/patch.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

// Makes one framework's parts.
struct Framework {
  std::function<std::unique_ptr<TensorReader>(tt_session*, PyObject* support)> make_reader;
  std::function<std::unique_ptr<Autograd>(Reporter&, PyObject* support)> make_autograd;
};

class Recorder {
 public:
  // With a null session nothing is ever selected.
  Recorder(tt_session* session, const Framework& framework, PyObject* support);

  Reporter& reporter() { return reporter_; }
  [[nodiscard]] const ascend::SessionCalls& session_calls() const { return session_calls_; }

  // With no `name`, each call site is asked about.
  void WatchApi(Patch& patch, PyObject* callable, const std::optional<std::string>& name,
                ApiBehaviour behaviour);
  void ForgetApi(Patch& patch);
  void WatchCompletion(Patch& patch);
  void WatchModuleCalls(Patch& patch);
  void WatchCudaGraphs(Patch& begin_capture, Patch& end_capture, Patch& replay);
  // Fetches the devices' statistics before each call. A graph's capture needs this, since waiting
  // for a device is an error until the capture ends.
  void ReadBackBefore(Patch& patch);
  // For a callable that runs what we can't look into.
  void WatchOpaque(Patch& patch, std::string sentence);
  // The same for a device graph's replay, which also hides kernels from level L2.
  void WatchReplay(Patch& patch, std::string sentence);
  // For an operator that gets no record, but whose absence would mislead.
  void WatchUnrecordedApi(Patch& patch, std::string sentence);
  // For a function that gives a thread's frames to a compiler or takes them back. If it does both,
  // it takes them back when passed None.
  void WatchCompiler(Patch& patch, std::optional<bool> gives);

  // Each entry is a tuple of a module and its name. Replacing is one call, so that no other thread
  // runs a module while only some are known.
  void ReplaceModules(PyObject* entries);
  void AddModule(PyObject* entry);
  void RemoveModule(PyObject* module) { module_calls_.Remove(module); }
  // Records only from call `first` of `root` until call `last + 1` begins. Call it before Start.
  // As each call begins, `on_each` is told whether it is recorded.
  void LimitToCalls(PyObject* root, std::int64_t first, std::int64_t last, PyObject* on_each);
  // The counter of a module's calls, for those that run inside a compiled graph.
  CallName& ModuleName(const std::string& name) { return names_.Find(TT_NAME_MODULE, name); }
  // See KernelBracket.
  void BracketKernels(PyObject* support, PyObject* set_in_api);
  // See ApiCalls::set_trials.
  void TryCalls(PyObject* begin) { api_calls_.set_trials(begin); }
  void SuspendApis(bool suspended);

  bool Start();
  void Stop();
  void SetStep(std::int64_t step);
  void Close();
  // For a forked child: takes the patches away without touching the parent's session.
  void Abandon();

 private:
  class PatchGroup {
   public:
    void Add(Patch& patch);
    void Remove(Patch& patch);
    void SetArmed(bool armed);
    [[nodiscard]] bool armed() const { return armed_; }

   private:
    std::vector<Patch*> patches_;
    bool armed_ = false;
  };

  void NoteOpaqueCall(const std::string& sentence);
  void FinishRecords();
  Patch::Handler NotingOpaqueCall(std::string sentence);
  void Update();

  tt_session* session_;
  ascend::SessionCalls session_calls_;
  Reporter reporter_;
  std::unique_ptr<Autograd> autograd_;
  CallNames names_;
  StackTable stacks_;
  ApiCalls api_calls_;
  ModuleCalls module_calls_;
  CudaGraphs cuda_graphs_;

  PatchGroup api_patches_;
  PatchGroup recording_patches_;
  PatchGroup replay_patches_;
  PatchGroup module_patches_;
  PatchGroup permanent_patches_;

  bool started_ = false;
  bool within_call_limits_ = true;
  bool apis_suspended_ = false;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_BINDINGS_RECORDER_H_
