#include "hooks/python/reporter.h"

#include <cstddef>

namespace tensortap {
namespace {

constexpr std::size_t kMaxNotesPerStep = 1000;
constexpr std::size_t kMaxErrorTextBytes = 300;

int RaiseAgain(void* pending) {
  const PyRef error = PyRef::Adopt(static_cast<PyObject*>(pending));
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error);
  return -1;
}

}  // namespace

Reporter::Reporter(tt_session* session, std::unique_ptr<TensorReader> reader, PyObject* support)
    : session_(session),
      reader_(std::move(reader)),
      pool_(session),
      tensors_(session, *reader_, support),
      walker_(tensors_, support, [this] { ReportError(); }) {}

void Reporter::BeginStep() {
  ++step_serial_;
  noted_.clear();
}

Description Reporter::NewDescription(std::uint8_t wanted) {
  const bool saves = (wanted & TT_WANTS_PAYLOADS) != 0;
  const bool checks = saves && tt_get_setting(session_, TT_SETTING_TASK) == TT_TASK_OVERFLOW_CHECK;
  return {.values = pool_.Borrow(),
          .saves_tensors = saves,
          .evidence = checks ? std::make_shared<Evidence>() : nullptr};
}

Description Reporter::NewPartOf(const Description& record) {
  return {
      .values = pool_.Borrow(), .saves_tensors = record.saves_tensors, .evidence = record.evidence};
}

bool Reporter::BeginSection(Description& into, const tt_call& call, tt_section section) {
  if ((call.wanted & TT_WANTS_SECTION(section)) == 0) return false;
  tt_add_section(into.values.get(), section);
  return true;
}

void Reporter::Suspend(Description& description) {
  if (description.evidence != nullptr) tensors_.saver().Preserve(*description.evidence);
}

void Reporter::Complete(Description& description) {
  if (description.evidence == nullptr) return;
  description.evidence->record_is_whole = true;
  tensors_.saver().Review(*description.evidence);
}

void Reporter::SendEnter(const tt_call& call, Description& description) {
  tt_call_enter(session_, &call, description.values.get());
  tt_values_clear(description.values.get());
}

void Reporter::SendExit(const tt_call& call, Description& description) {
  Internally([&] { Complete(description); });
  tt_call_exit(session_, &call, description.values.get());
  tt_values_clear(description.values.get());
  RecordSent();
}

void Reporter::NoteUnseen(std::string_view sentence, std::uint32_t stack) {
  if (!recording_ || noted_.size() >= kMaxNotesPerStep) return;
  const auto [note, is_new] = noted_.emplace(stack, sentence);
  if (is_new) tt_send_unseen(session_, stack, note->second.c_str());
}

void Reporter::ReportError() {
  PyRef error = TakeError();
  if (error == nullptr) return;
  // Ctrl-C, or a signal handler's sys.exit(), that struck inside our Python code is the user's.
  if (PyErr_GivenExceptionMatches(error, PyExc_Exception) == 0) {
    Py_AddPendingCall(RaiseAgain, error.Release());
    return;
  }
  const PyRef text = PyRef::Adopt(PyObject_Str(error));
  const char* const message = text == nullptr ? nullptr : PyUnicode_AsUTF8(text);
  PyErr_Clear();
  NoteUnseen(std::string("Something could not be recorded: ") + Py_TYPE(error.get())->tp_name +
             ": " + std::string(message == nullptr ? "" : message).substr(0, kMaxErrorTextBytes));
}

Reporter::InternalScope::InternalScope(Reporter& reporter)
    : reporter_(reporter),
      thread_(ThisThread()),
      was_internal_(std::exchange(thread_.internal, true)) {
  reporter_.tensors_.host().Forget();
  if (was_internal_) return;
  PyErr_Fetch(&error_type_, &error_value_, &error_traceback_);
  try {
    isolation_ = reporter_.reader_->BeginIsolation();
  } catch (const PythonError&) {
    reporter_.ReportError();
  }
}

Reporter::InternalScope::~InternalScope() {
  reporter_.tensors_.host().Forget();
  if (was_internal_) return;
  reporter_.Guarded([this] { reporter_.tensors_.device_batch().Launch(); });
  if (isolation_ != nullptr) {
    reporter_.Guarded([this] { reporter_.reader_->EndIsolation(std::move(isolation_)); });
  }
  thread_.internal = false;
  PyErr_Restore(error_type_, error_value_, error_traceback_);
}

}  // namespace tensortap
