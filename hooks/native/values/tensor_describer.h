// Describes one tensor: measures it here or has its device do so, and saves it if asked.
#pragma once

#include <Python.h>

#include <cstdint>
#include <functional>

#include "client/tensortap.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/dataflow/memory_map.h"
#include "hooks/native/dataflow/origin.h"
#include "hooks/native/devices/device_batch.h"
#include "hooks/native/tensors/description.h"
#include "hooks/native/tensors/framework.h"
#include "hooks/native/tensors/host_measurer.h"
#include "hooks/native/tensors/tensor_saver.h"

namespace tensortap {

class TensorDescriber {
 public:
  enum class Content : std::uint8_t {
    kMeaningful,
    kUninitialised,
    kWeight,
    // Tensors with the remaining contents are neither measured nor saved.
    kViewed,   // The call only makes a view, so it neither reads nor writes the tensor.
    kUnread,   // The call overwrites the tensor, or takes only its shape, dtype and device.
    kPending,  // A collective or a copy may still be writing the tensor.
  };

  // When a device can't measure a tensor, `on_error` is called to take the thread's Python error.
  TensorDescriber(tt_session* session, TensorReader& reader, MemoryMap& memory, PyObject* callbacks,
                  std::function<void()> on_error);

  // Adds the tensor's description. `may_be_plain` is false for subclasses and arrays, which
  // `callbacks.inspect` must look at first. Returns null, or a dict of details that the caller must
  // add next. Those include `labels`, which is a dict or null. If this throws, nothing has been
  // added.
  PyRef Add(Description& into, PyObject* tensor, bool may_be_plain, Content content,
            PyObject* labels);

  // Keeps only a part of each tensor of a call from now on, or whole tensors if `cut` is None.
  // `cut` is a tensortap._core.native_callbacks.Cut.
  void CutTensors(PyObject* cut) { cut_ = PyRef::Share(cut == Py_None ? nullptr : cut); }

  const TensorSaver& saver() const { return saver_; }
  HostMeasurer& host() { return host_; }
  DeviceBatch& device_batch() { return device_batch_; }

 private:
  // Holds the plain tensor that is read in place of the user's, and the details to record with it.
  struct Subject {
    PyRef source;  // This is null if nothing can be read.
    PyRef origin;
    PyRef details;
  };

  Subject Inspect(PyObject* tensor, TensorFacts& facts);
  void Cut(Subject& subject, TensorFacts& facts);
  // `plain` is null if the tensor's memory can't be read.
  void Trace(const Description& into, PyObject* tensor, PyObject* plain, TensorFacts& facts,
             Origin& origin);
  void Measure(Description& into, Subject& subject, TensorFacts& facts, Content content);
  void MeasureOnDevice(Description& into, Subject& subject, TensorFacts& facts);
  static void SetReason(Subject& subject, const char* reason);
  static void SetDetail(Subject& subject, const char* key, PyObject* value);

  tt_session* session_;
  TensorReader& reader_;
  MemoryMap& memory_;
  std::function<void()> on_error_;
  PyRef inspect_;
  PyRef cut_;
  PyRef refusal_;
  PyRef held_bytes_;
  bool treat_host_as_device_;
  TensorSaver saver_;
  HostMeasurer host_;
  DeviceBatch device_batch_;
};

}  // namespace tensortap
