#include "hooks/native/bindings/recorder.h"

#include <algorithm>
#include <utility>

#include "hooks/native/calls/storage_resize.h"
#include "hooks/native/cpython/job_error.h"
#include "hooks/native/cpython/thread_state.h"
#include "proto/abi/task.h"

namespace tensortap {
namespace {

// This counts the armed groups of API and update patches, over the recorders of all frameworks.
int following_apis = 0;

}  // namespace

Recorder::Recorder(tt_session* session, const Framework& framework, PyObject* callbacks)
    : session_(session),
      session_calls_{.session = session},
      context_(session, framework.make_reader(session, callbacks), framework.make_storages,
               callbacks),
      autograd_(framework.make_autograd(context_, callbacks)),
      stacks_(session, callbacks),
      operator_calls_(context_, stacks_, names_, *autograd_, callbacks),
      api_calls_(context_, stacks_, names_, *autograd_, operator_calls_, callbacks),
      module_calls_(context_, stacks_, *autograd_, callbacks),
      device_graphs_(context_, stacks_),
      compiled_regions_(context_, stacks_, names_, *autograd_) {
  permanent_patches_.SetArmed(true);
}

void Recorder::WatchApi(Patch& patch, PyObject* callable, const std::optional<std::string>& name,
                        ApiBehaviour behaviour) {
  const Api api{.callable = callable,
                .name = name ? &names_.Find(TT_NAME_API, *name) : nullptr,
                .behaviour = behaviour};
  patch.set_handler(
      [this, api](const Invocation& call) { return OrJobError(api_calls_.Handle(api, call)); });
  api_patches_.Add(patch);
}

void Recorder::ForgetApi(Patch& patch) { api_patches_.Remove(patch); }

void Recorder::WatchOperator(PyObject* callee, PyObject* identify, bool has_receiver) {
  Patch& patch = Patch::Of(callee);
  patch.set_handler(operator_calls_.HandlerFor(callee, identify, has_receiver));
  api_patches_.Add(patch);
}

void Recorder::WatchCompletion(Patch& patch) {
  patch.set_handler(
      [this](const Invocation& call) { return OrJobError(api_calls_.HandleCompletion(call)); });
  recording_patches_.Add(patch);
}

void Recorder::WatchModuleCalls(Patch& patch) {
  patch.set_handler(
      [this](const Invocation& call) { return OrJobError(module_calls_.Handle(call)); });
  module_patches_.Add(patch);
}

void Recorder::CallBefore(Patch& patch, PyObject* before) {
  patch.SetObserver([before = PyRef::Share(before)](const Invocation& call) -> PyObject* {
    try {
      if (!ThisThread().internal) Call(before);
    } catch (const PythonError&) {
      return nullptr;
    }
    return call.Proceed();
  });
}

void Recorder::WatchGraphs(Patch& begin_capture, Patch& end_capture, Patch& replay,
                           PyObject* make_capture) {
  recording_patches_.Remove(begin_capture);  // ReadBackBefore may have put it there.
  begin_capture.set_handler([this, make = PyRef::Share(make_capture)](const Invocation& call) {
    return OrJobError(device_graphs_.HandleBegin(call, make));
  });
  end_capture.set_handler(
      [this](const Invocation& call) { return device_graphs_.HandleEnd(call); });
  replay.set_handler(
      [this](const Invocation& call) { return OrJobError(device_graphs_.HandleReplay(call)); });
  permanent_patches_.Add(begin_capture);
  permanent_patches_.Add(end_capture);
  replay_patches_.Add(replay);
}

void Recorder::WatchStorageResize(Patch& patch) {
  patch.set_handler(
      [this](const Invocation& call) { return OrJobError(HandleStorageResize(context_, call)); });
  recording_patches_.Add(patch);
}

void Recorder::ReadBackBefore(Patch& patch) {
  patch.set_handler([this](const Invocation& call) {
    context_.Internally([this] { context_.ReadBackDevices(); });
    const PyRef go_on = PyRef::Adopt(OrJobError(Py_NewRef(Py_None)));
    return go_on == nullptr ? nullptr : call.Proceed();
  });
  recording_patches_.Add(patch);
}

void Recorder::WatchOpaque(Patch& patch, std::string sentence) {
  patch.set_handler(NotingOpaqueCall(std::move(sentence)));
  recording_patches_.Add(patch);
}

void Recorder::WatchReplay(Patch& patch, std::string sentence) {
  patch.set_handler([this, noting = NotingOpaqueCall(std::move(sentence))](const Invocation& call) {
    // A replay may write any tensor, and raises no version.
    context_.Internally([this] { context_.memory().Clear(); });
    return noting(call);
  });
  replay_patches_.Add(patch);
}

void Recorder::WatchCompiler(Patch& patch, std::optional<bool> gives) {
  patch.set_handler([this, gives](const Invocation& call) {
    const bool activates = gives.value_or(call.arguments().First() != Py_None);
    // MindSpore's compiler silently stays off if it finds another evaluator.
    if (gives == true) Patch::InterceptInlinedCalls(false);
    if (activates && context_.recording() && !compiled_regions_.BeforeCompiling()) {
      NoteOpaqueCall(kUnrecordedRegion);
    }
    PyObject* const result = call.Proceed();
    if (result != nullptr) ThisThread().compiler_active = activates;
    if (result != nullptr && !activates) WatchProgramRunner();
    // When the compiler ends, it restores the evaluator that it found, which may be outdated.
    Patch::InterceptInlinedCalls(following_apis != 0);
    return result;
  });
  permanent_patches_.Add(patch);
}

void Recorder::WatchCompiledObjects(Patch& patch, std::string sentence) {
  patch.set_handler([this, note = NotingOpaqueCall(std::move(sentence))](const Invocation& call) {
    return compiled_regions_.CanBegin() ? OrJobError(compiled_regions_.HandleCompiledObject(call))
                                        : note(call);
  });
  recording_patches_.Add(patch);
}

// A compiler's backend is imported only when it is first used. The compiler is turned off before
// each generated program runs, which makes that the moment to look for the backend.
void Recorder::WatchProgramRunner() {
  if (watches_program_runner_ || !api_patches_.armed()) return;
  const PyRef runner = compiled_regions_.FindProgramRunner();
  if (runner == nullptr) return;
  watches_program_runner_ = true;
  context_.Internally([&] {
    Patch& patch = Patch::Of(runner);
    patch.set_handler([this](const Invocation& call) {
      return OrJobError(compiled_regions_.HandleProgram(call));
    });
    api_patches_.Add(patch);
  });
}

void Recorder::WatchUpdates(UpdateListener listener) {
  Patch& patch = Patch::Of(listener.function);
  patch.set_handler([this, listener = std::move(listener)](const Invocation& call) {
    return OrJobError(HandleUpdateCall(context_, stacks_, listener, call));
  });
  update_patches_.Add(patch);
}

void Recorder::FollowUpdates(bool follows) {
  following_apis -= update_patches_.armed() ? 1 : 0;
  following_apis += follows ? 1 : 0;
  update_patches_.SetArmed(follows);
  Patch::InterceptInlinedCalls(following_apis != 0);
}

void Recorder::ReplaceModules(PyObject* entries) {
  module_calls_.Clear();
  within_call_limits_ = true;
  for (PyObject* entry : ItemsOf(entries)) AddModule(entry);
  Update();
}

void Recorder::AddModule(PyObject* entry) {
  PyObject* module = nullptr;
  PyObject* name = nullptr;
  if (PyArg_ParseTuple(entry, "OU", &module, &name) == 0) throw PythonError();
  module_calls_.Add(module, names_.Find(TT_NAME_MODULE, ToText(name)));
  if (!module_patches_.armed()) Update();
}

void Recorder::LimitToCalls(PyObject* root, std::int64_t first, std::int64_t last,
                            PyObject* on_each) {
  within_call_limits_ = false;
  module_calls_.OnEachCall(root, [this, first, last, on_each = PyRef::Share(on_each),
                                  calls = std::make_shared<std::int64_t>(0)] {
    const std::int64_t index = (*calls)++;
    within_call_limits_ = index >= first && index <= last;
    Update();
    context_.Internally([&] { Call(on_each, context_.recording() ? Py_True : Py_False); });
  });
}

void Recorder::DumpApiKernels(PyObject* callbacks, PyObject* set_in_api) {
  api_calls_.set_kernel_dump(std::make_unique<ApiKernelDump>(context_, callbacks, set_in_api));
}

void Recorder::FollowGradientsFrom(PyObject* loss) {
  if (!recording_patches_.armed() || !context_.walker().IsTensor(loss)) return;
  context_.Internally([&] { autograd_->WatchLoss(loss); });
}

void Recorder::SuspendApis(bool suspended) {
  apis_suspended_ = suspended;
  Update();
}

bool Recorder::Start() {
  started_ = tt_start(session_);
  step_is_open_ |= started_;
  Update();
  return started_;
}

void Recorder::StartTaping() {
  started_ = step_is_open_ = true;
  Update();
}

void Recorder::Stop() {
  if (!started_) return;
  FinishRecords();
  WithoutGil([this] { tt_stop(session_); });
}

void Recorder::SetStep(std::int64_t step, bool discards) {
  FinishRecords();
  step_is_open_ = false;
  context_.Internally([this] { module_calls_.EndStep(); });
  context_.Internally([this] { autograd_->EndStep(); });
  context_.Internally([this] { context_.memory().Clear(); });
  api_calls_.ForgetWorks();
  operator_calls_.EndStep();
  device_graphs_.ForgetDead();
  context_.BeginStep();
  WithoutGil([&] {
    if (discards) tt_discard_step(session_);
    tt_set_step(session_, step);
  });
  Update();
}

void Recorder::Close() {
  FinishRecords();
  context_.Internally([this] { context_.memory().Clear(); });
  WithoutGil([this] { tt_close(session_); });
  Abandon();
}

void Recorder::Abandon() {
  started_ = step_is_open_ = false;
  module_calls_.Clear();
  FollowUpdates(false);
  Update();
  permanent_patches_.SetArmed(false);
  ThisThread().nesting = {};
}

Patch::Handler Recorder::NotingOpaqueCall(std::string sentence) {
  return [this, sentence = std::move(sentence)](const Invocation& call) {
    NoteOpaqueCall(sentence);
    return call.Proceed();
  };
}

void Recorder::NoteOpaqueCall(const std::string& sentence) {
  const ThreadState& thread = ThisThread();
  if (thread.internal || thread.compiler_active) return;
  context_.Internally([&] {
    const StackNode& stack = stacks_.Capture();
    if ((stack.flags & kFrameHidesCalls) == 0) context_.NoteUnseen(sentence, stack.users_stack_id);
  });
}

void Recorder::FinishRecords() {
  if (!step_is_open_) return;
  context_.Internally([this] { compiled_regions_.CutShort(); });
  if (started_) context_.Internally([this] { autograd_->EndBackwardPasses(); });
  // A paused step may have sent the training state since it was stopped.
  context_.Internally([this] { context_.ReadBackDevices(); });
  started_ = false;
  Update();
}

void Recorder::Update() {
  const bool recording = started_ && within_call_limits_;
  const int level = tt_get_setting(session_, TT_SETTING_LEVEL);
  context_.set_recording(recording);
  if (!recording) device_graphs_.StopTaping();
  const bool follows_apis = level == TT_LEVEL_APIS || level == TT_LEVEL_MIX ||
                            (level == TT_LEVEL_KERNELS && session_calls_.DumpsOneApi());
  recording_patches_.SetArmed(recording && (follows_apis || level == TT_LEVEL_MODULES));
  context_.memory().set_sees_operators(follows_apis && !apis_suspended_);
  replay_patches_.SetArmed(recording && level != TT_LEVEL_DEBUG);
  module_calls_.set_records_calls(level != TT_LEVEL_STATE);
  module_patches_.SetArmed(!module_calls_.empty() && (started_ || tt_step_is_selected(session_)));
  operator_calls_.set_enabled(
      level != TT_LEVEL_KERNELS &&
      !IsTrainingCheck(static_cast<Task>(tt_get_setting(session_, TT_SETTING_TASK))));
  following_apis -= api_patches_.armed() ? 1 : 0;
  api_patches_.SetArmed(recording && !apis_suspended_ && follows_apis);
  following_apis += api_patches_.armed() ? 1 : 0;
  Patch::InterceptInlinedCalls(following_apis != 0);
}

void Recorder::PatchGroup::Add(Patch& patch) {
  if (std::ranges::find(patches_, &patch) == patches_.end()) patches_.push_back(&patch);
  patch.SetArmed(armed_);
}

void Recorder::PatchGroup::Remove(Patch& patch) {
  std::erase(patches_, &patch);
  patch.SetArmed(false);
}

void Recorder::PatchGroup::SetArmed(bool armed) {
  if (std::exchange(armed_, armed) == armed) return;
  // The loop uses an index, since arming may run Python, and another thread may then add a patch.
  // NOLINTNEXTLINE(modernize-loop-convert)
  for (std::size_t index = 0; index < patches_.size(); ++index) patches_[index]->SetArmed(armed);
}

}  // namespace tensortap
