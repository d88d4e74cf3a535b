#include "hooks/native/calls/hook_context.h"

#include <cstddef>

#include "hooks/native/cpython/job_error.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxNotesPerStep = 1000;
constexpr std::size_t kMaxErrorTextBytes = 300;

int RaiseAgain(void* pending) {
  const PyRef error = PyRef::Adopt(static_cast<PyObject*>(pending));
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error);
  return -1;
}

tt_call PlaceOfParameter(std::uint32_t module, std::uint32_t slot) {
  tt_call place{};
  place.name = module;
  place.index = slot;
  return place;
}

}  // namespace

HookContext::HookContext(tt_session* session, std::unique_ptr<TensorReader> reader,
                         const MakeStorages& make_storages, PyObject* callbacks)
    : session_(session),
      reader_(std::move(reader)),
      pool_(session),
      tape_(session),
      is_jobs_error_(Attribute(callbacks, "is_jobs_error")),
      memory_(make_storages(*reader_, callbacks)),
      tensors_(session, *reader_, memory_, callbacks, [this] { ReportError(); }),
      walker_(tensors_, callbacks, [this] { ReportError(); }),
      effects_(memory_, walker_, callbacks) {}

void HookContext::BeginStep() {
  ++step_serial_;
  noted_.clear();
  modules_with_slots_.clear();
  tape_.BeginStep();
}

Description HookContext::NewDescription(std::uint8_t wanted) {
  const bool saves = (wanted & TT_WANTS_PAYLOADS) != 0;
  const bool checks = saves && tt_get_setting(session_, TT_SETTING_TASK) == TT_TASK_OVERFLOW_CHECK;
  return {.values = pool_.Borrow(),
          .saves_tensors = saves,
          .is_taped = (wanted & kIsTaped) != 0,
          .deferred = checks ? std::make_shared<DeferredSaves>() : nullptr};
}

Description HookContext::NewPartOf(const Description& record) {
  return {.values = pool_.Borrow(),
          .saves_tensors = record.saves_tensors,
          .is_taped = record.is_taped,
          .deferred = record.deferred};
}

bool HookContext::BeginSection(Description& into, const tt_call& call, tt_section section) {
  if ((call.wanted & TT_WANTS_SECTION(section)) == 0) return false;
  tt_add_section(into.values.get(), section);
  return true;
}

void HookContext::Suspend(Description& description) {
  if (description.deferred != nullptr) tensors_.saver().CopyDeferred(*description.deferred);
}

void HookContext::Complete(Description& description) {
  if (description.deferred == nullptr) return;
  description.deferred->record_is_whole = true;
  tensors_.saver().SendIfNonFinite(*description.deferred);
}

void HookContext::BeginCall(tt_call& call) {
  const bool is_taped = TapeWriter::IsTapedIndex(call.index);
  if (call.is_backward && is_taped != tape_.IsTaping()) {
    NoteUnseen(
        "A backward call is not recorded if only one of it and its forward call is in a CUDA "
        "graph. Capture both, or neither.");
    call.name = 0;  // The C API ignores a call with no name.
  } else if (is_taped) {
    call.wanted = kWantedOnTape;
    return;
  }
  if (TapeWriter::IsTapedIndex(call.parent_index)) call.parent_name = call.parent_index = 0;
  tt_call_begin(session_, &call);
}

void HookContext::SendEnter(const tt_call& call, Description& description) {
  (call.wanted & kIsTaped) != 0 ? tape_.Add(TapeEvent::Kind::kEnter, call, description.values.get())
                                : tt_call_enter(session_, &call, description.values.get());
  tt_values_clear(description.values.get());
}

void HookContext::EndCall(tt_call& call) {
  if ((call.wanted & kIsTaped) == 0) tt_call_end(session_, &call);
}

void HookContext::SendExit(const tt_call& call, Description& description) {
  if (description.deferred != nullptr) Internally([&] { Complete(description); });
  (call.wanted & kIsTaped) != 0 ? tape_.Add(TapeEvent::Kind::kExit, call, description.values.get())
                                : tt_call_exit(session_, &call, description.values.get());
  tt_values_clear(description.values.get());
  RecordSent();
}

void HookContext::SendParameterSlots(std::uint32_t module, const Description& names) {
  if (names.is_taped) {
    tape_.Add(TapeEvent::Kind::kParameterSlots, PlaceOfParameter(module, 0), names.values.get());
  } else if (modules_with_slots_.insert(module).second) {
    tt_send_parameter_slots(session_, module, names.values.get());
  }
}

std::uint8_t HookContext::WantsParameterGradient(std::uint32_t module) {
  return tape_.IsTaping() ? kWantedOnTape : tt_wants_parameter_gradient(session_, module);
}

void HookContext::SendParameterGradient(std::uint32_t module, std::uint32_t slot,
                                        Description& description) {
  Complete(description);
  const tt_values* const values = description.values.get();
  description.is_taped
      ? tape_.Add(TapeEvent::Kind::kParameterGradient, PlaceOfParameter(module, slot), values)
      : tt_send_parameter_gradient(session_, module, slot, values);
  tt_values_clear(description.values.get());
  RecordSent();
}

void HookContext::NoteUnseen(std::string_view sentence, std::uint32_t stack) {
  if (!recording_ || noted_.size() >= kMaxNotesPerStep) return;
  const auto [note, is_new] = noted_.emplace(stack, sentence);
  if (is_new) tt_send_unseen(session_, stack, note->second.c_str());
  tape_.AddUnseen(sentence, stack);
}

void HookContext::ReportError() {
  PyRef error = TakeError();
  if (error == nullptr) return;
  // Ctrl-C or a signal handler's sys.exit() may strike inside our Python code. Such an exception
  // belongs to the user, so it is raised again later.
  if (PyErr_GivenExceptionMatches(error, PyExc_Exception) == 0) {
    Py_AddPendingCall(RaiseAgain, error.Release());
    return;
  }
  const PyRef is_jobs =
      PyRef::Adopt(RunPython([&] { return PyObject_CallOneArg(is_jobs_error_, error); }));
  PyErr_Clear();
  if (is_jobs.get() == Py_True) {
    KeepJobError(error);
    return;
  }
  const PyRef text = PyRef::Adopt(PyObject_Str(error));
  const char* const message = text == nullptr ? nullptr : PyUnicode_AsUTF8(text);
  PyErr_Clear();
  const std::string sentence =
      std::string("Something could not be recorded: ") + Py_TYPE(error.get())->tp_name + ": " +
      std::string(message == nullptr ? "" : message).substr(0, kMaxErrorTextBytes);
  if (recording_) {
    NoteUnseen(sentence);
  } else if (noted_.size() < kMaxNotesPerStep && noted_.emplace(0, sentence).second) {
    // A paused step still takes the training state, but no note of unseen work.
    tt_send_missing(session_, sentence.c_str());
  }
}

HookContext::InternalScope::InternalScope(HookContext& context)
    : context_(context),
      thread_(ThisThread()),
      was_internal_(std::exchange(thread_.internal, true)) {
  context_.tensors_.host().Forget();
  if (was_internal_) return;
  context_.tensors_.device_batch().BeginHook();
  PyErr_Fetch(&error_type_, &error_value_, &error_traceback_);
  try {
    isolation_ = context_.reader_->BeginIsolation();
  } catch (const PythonError&) {
    context_.ReportError();
  }
}

HookContext::InternalScope::~InternalScope() {
  context_.tensors_.host().Forget();
  if (was_internal_) return;
  context_.Guarded([this] { context_.tensors_.device_batch().Launch(); });
  if (isolation_ != nullptr) {
    context_.Guarded([this] { context_.reader_->EndIsolation(std::move(isolation_)); });
  }
  thread_.internal = false;
  PyErr_Restore(error_type_, error_value_, error_traceback_);
}

}  // namespace tensortap
