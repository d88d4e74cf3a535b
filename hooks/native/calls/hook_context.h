// Holds what every hook shares: the session, whether recording is on, the functions that send
// records, and the way to run our own code unnoticed inside the user's call.
//
// Ownership: a context is never destroyed, since hooks that point to it live as long as the user's
// graphs.
#pragma once

#include <Python.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>

#include "client/tensortap.h"
#include "hooks/native/calls/call_effects.h"
#include "hooks/native/calls/call_tape.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/cpython/thread_state.h"
#include "hooks/native/dataflow/memory_map.h"
#include "hooks/native/dataflow/storages.h"
#include "hooks/native/tensors/description.h"
#include "hooks/native/tensors/framework.h"
#include "hooks/native/tensors/host_measurer.h"
#include "hooks/native/values/tensor_describer.h"
#include "hooks/native/values/value_walker.h"

namespace tensortap {

class HookContext {
 public:
  using MakeStorages = std::function<std::unique_ptr<Storages>(TensorReader&, PyObject* callbacks)>;

  HookContext(tt_session* session, std::unique_ptr<TensorReader> reader,
              const MakeStorages& make_storages, PyObject* callbacks);

  [[nodiscard]] tt_session* session() const { return session_; }
  [[nodiscard]] TensorReader& reader() const { return *reader_; }
  ValueWalker& walker() { return walker_; }
  HostMeasurer& host() { return tensors_.host(); }
  MemoryMap& memory() { return memory_; }
  CallEffects& effects() { return effects_; }
  TapeWriter& tape() { return tape_; }
  void CutTensors(PyObject* cut) { tensors_.CutTensors(cut); }
  DeviceBatch& device_batch() { return tensors_.device_batch(); }

  [[nodiscard]] bool recording() const { return recording_; }
  void set_recording(bool recording) { recording_ = recording; }

  // The serial differs for every step, and is never 0.
  [[nodiscard]] std::uint64_t step_serial() const { return step_serial_; }
  [[nodiscard]] bool IsRecording(std::uint64_t step_serial) const {
    return recording_ && step_serial == step_serial_;
  }
  void BeginStep();

  // Runs `work` with our own calls unrecorded, and with any pending Python error put aside. What
  // `work` throws goes to the manifest and not to the user, unless it is the job's own error (see
  // job_error.h).
  template <typename Work>
  void Internally(const Work& work) {
    InternalScope scope(*this);
    Guarded(work);
  }
  // Inside Internally, this runs a part of the work whose failure must not end the rest.
  template <typename Work>
  void Guarded(const Work& work) {
    try {
      work();
    } catch (const PythonError&) {
      ReportError();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
      ReportError();
    }
  }

  // These start the values of a record with the given `wanted` bits, or of a separately gathered
  // part of a record.
  Description NewDescription(std::uint8_t wanted);
  Description NewPartOf(const Description& record);

  // Begins `section` and returns true if the call wants it.
  static bool BeginSection(Description& into, const tt_call& call, tt_section section);

  // Call one of these before the user's code runs again. Use Suspend if the record will get more
  // values, and Complete before sending the record.
  void Suspend(Description& description);
  void Complete(Description& description);

  // These call the C API's functions of similar names, except that records inside a device graph's
  // capture go on its tape. Values are cleared once they are sent.
  void BeginCall(tt_call& call);
  void SendEnter(const tt_call& call, Description& description);
  void EndCall(tt_call& call);
  void SendExit(const tt_call& call, Description& description);
  // Only a module's first list of slots in a step is sent.
  void SendParameterSlots(std::uint32_t module, const Description& names);
  std::uint8_t WantsParameterGradient(std::uint32_t module);
  void SendParameterGradient(std::uint32_t module, std::uint32_t slot, Description& description);

  // Call this after sending a record without the functions above.
  void RecordSent() { tensors_.device_batch().PassOnResults(); }
  void ReadBackDevices() { tensors_.device_batch().ReadBack(); }

  // Notes in the manifest that something could not be recorded, once for each step and stack.
  void NoteUnseen(std::string_view sentence, std::uint32_t stack = 0);

 private:
  class InternalScope {
   public:
    explicit InternalScope(HookContext& context);
    InternalScope(const InternalScope&) = delete;
    InternalScope& operator=(const InternalScope&) = delete;
    ~InternalScope();

   private:
    HookContext& context_;
    ThreadState& thread_;
    bool was_internal_;
    PyRef isolation_;
    PyObject* error_type_ = nullptr;
    PyObject* error_value_ = nullptr;
    PyObject* error_traceback_ = nullptr;
  };

  void ReportError();

  tt_session* session_;
  std::unique_ptr<TensorReader> reader_;
  ValuesPool pool_;
  TapeWriter tape_;
  PyRef is_jobs_error_;
  MemoryMap memory_;
  TensorDescriber tensors_;
  ValueWalker walker_;
  CallEffects effects_;
  bool recording_ = false;
  std::uint64_t step_serial_ = 1;
  std::set<std::pair<std::uint32_t, std::string>> noted_;
  std::unordered_set<std::uint32_t> modules_with_slots_;
};

}  // namespace tensortap
