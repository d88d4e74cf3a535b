// Decides which of a framework's calls are intercepted, and when. The Python package controls
// recording through this class.
//
// Operators are intercepted only while recording is on. Modules are intercepted throughout a
// selected step, because their calls are counted even while recording is off.
//
// Ownership: a recorder is never destroyed, because it owns the HookContext that hooks point to.
#pragma once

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
#include "hooks/native/calls/compiled_regions.h"
#include "hooks/native/calls/device_graphs.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/calls/module_calls.h"
#include "hooks/native/calls/operator_calls.h"
#include "hooks/native/calls/stack_table.h"
#include "hooks/native/calls/update_calls.h"
#include "hooks/native/cpython/patch.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

// Holds the functions that create one framework's parts.
struct Framework {
  std::function<std::unique_ptr<TensorReader>(tt_session*, PyObject* callbacks)> make_reader;
  HookContext::MakeStorages make_storages;
  std::function<std::unique_ptr<Autograd>(HookContext&, PyObject* callbacks)> make_autograd;
};

class Recorder {
 public:
  // With a null session nothing is ever selected.
  Recorder(tt_session* session, const Framework& framework, PyObject* callbacks);

  HookContext& context() { return context_; }
  StackTable& stacks() { return stacks_; }
  TokenRows& tokens() { return module_calls_.tokens(); }
  [[nodiscard]] const ascend::SessionCalls& session_calls() const { return session_calls_; }

  // Records calls of an API. Without a `name`, Python is asked to name each call site.
  void WatchApi(Patch& patch, PyObject* callable, const std::optional<std::string>& name,
                ApiBehaviour behaviour);
  void ForgetApi(Patch& patch);
  // Records calls of an operator that msprobe leaves out; see OperatorCalls::HandlerFor.
  void WatchOperator(PyObject* callee, PyObject* identify, bool has_receiver);
  void WatchCompletion(Patch& patch);
  void WatchModuleCalls(Patch& patch);
  // Calls `before` ahead of each call of the patched function, whether or not recording is on.
  static void CallBefore(Patch& patch, PyObject* before);
  // DeviceGraphs::HandleBegin describes `make_capture`.
  void WatchGraphs(Patch& begin_capture, Patch& end_capture, Patch& replay, PyObject* make_capture);
  // Watches the method that gives a storage another size, as FSDP does to free it and to gather it.
  void WatchStorageResize(Patch& patch);
  // Fetches the devices' statistics before each call of the patched function. Beginning a graph's
  // capture needs this, since waiting for a device is an error until the capture ends.
  void ReadBackBefore(Patch& patch);
  // Notes `sentence` in the manifest when the callable runs, because we can't see inside it.
  void WatchOpaque(Patch& patch, std::string sentence);
  // Acts like WatchOpaque for a device graph's replay, which also hides work from L2 and state.
  void WatchReplay(Patch& patch, std::string sentence);
  // Watches a function that turns the thread's compiler on (`gives` is true) or off (false). If
  // `gives` is unset, the function turns the compiler off when it is passed None, and otherwise on.
  void WatchCompiler(Patch& patch, std::optional<bool> gives);
  // Records the regions in which that compiler is on; see CompiledRegions::set_listener.
  void FollowCompiledCode(PyObject* listener) { compiled_regions_.set_listener(listener); }
  // Records each call of a compiled object as a region, or else acts like WatchOpaque.
  void WatchCompiledObjects(Patch& patch, std::string sentence);
  CallName& ExtraName(const std::string& name) { return names_.Find(TT_NAME_EXTRA, name); }

  // Reports the calls of the listener's function while FollowUpdates is on, even after Stop.
  void WatchUpdates(UpdateListener listener);
  void FollowUpdates(bool follows);

  // Each entry is a tuple of a module and its name. One call replaces all of them, so that no other
  // thread runs a module while only some are known.
  void ReplaceModules(PyObject* entries);
  void AddModule(PyObject* entry);
  void RemoveModule(PyObject* module) { module_calls_.Remove(module); }
  // Records only from call `first` of `root` until call `last + 1` begins. Call this before Start.
  // As each call of `root` begins, `on_each` is told whether that call is recorded.
  void LimitToCalls(PyObject* root, std::int64_t first, std::int64_t last, PyObject* on_each);
  // Returns the counter of a module's calls, for numbering the calls inside a compiled graph.
  CallName& ModuleName(const std::string& name) { return names_.Find(TT_NAME_MODULE, name); }
  // Dumps kernels only during the API call that the config names; see ApiKernelDump.
  void DumpApiKernels(PyObject* callbacks, PyObject* set_in_api);
  // Lets the perturbation check rerun each selected call; see ApiCalls::set_begin_rerun.
  void RerunCalls(PyObject* begin) { api_calls_.set_begin_rerun(begin); }
  // Copies the autograd graph behind a loss, so that the first gradients of its pass have senders.
  void FollowGradientsFrom(PyObject* loss);
  void SuspendApis(bool suspended);

  bool Start();
  // Turns the hooks on for a device graph's capture, even in a step that isn't selected. Only the
  // graph's tape gets records. Stop and SetStep turn the hooks off again.
  void StartTaping();
  void Stop();
  // With `discards`, the open step's files are deleted.
  void SetStep(std::int64_t step, bool discards);
  void Close();
  // Removes the patches in a forked child, without touching the parent's session.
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
  void WatchProgramRunner();
  void FinishRecords();
  Patch::Handler NotingOpaqueCall(std::string sentence);
  void Update();

  tt_session* session_;
  ascend::SessionCalls session_calls_;
  HookContext context_;
  std::unique_ptr<Autograd> autograd_;
  CallNames names_;
  StackTable stacks_;
  OperatorCalls operator_calls_;
  ApiCalls api_calls_;
  ModuleCalls module_calls_;
  DeviceGraphs device_graphs_;
  CompiledRegions compiled_regions_;

  PatchGroup api_patches_;
  PatchGroup recording_patches_;
  PatchGroup replay_patches_;
  PatchGroup module_patches_;
  PatchGroup update_patches_;
  PatchGroup permanent_patches_;

  bool started_ = false;
  bool step_is_open_ = false;  // Unlike `started_`, this stays true after Stop.
  bool within_call_limits_ = true;
  bool apis_suspended_ = false;
  bool watches_program_runner_ = false;
};

}  // namespace tensortap
