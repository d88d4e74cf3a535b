// Declares what each framework implements in C++, because it runs on every call. Rarer work is done
// by the Python object called `callbacks` (tensortap._core.native_callbacks.NativeCallbacks).
#pragma once

#include <Python.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/cpython/arguments.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

// NOLINTNEXTLINE(*-member-init): the arrays are large, and filled only when `view` points at them.
struct TensorFacts {
  tt_tensor view{};  // For a tensor on a device, `data` is null.
  tt_tensor_labels labels{};
  bool on_device = false;
  int cuda_device = -1;  // This is the GPU's ordinal, or -1 if the tensor is not on a CUDA GPU.
  const void* cuda_data = nullptr;
  std::array<std::int64_t, TT_MAX_RANK> shape;
  std::array<std::int64_t, TT_MAX_RANK> strides;
  std::array<std::int64_t, TT_MAX_RANK> origin;

  [[nodiscard]] bool is_weight() const { return (labels.flags & TT_TENSOR_IS_WEIGHT) != 0; }
};

// Returns whether a non-empty view's elements lie within a storage of this size. No framework
// checks this, and sharding frees the storage of tensors that are still alive.
inline bool FitsStorage(const tt_tensor& view, std::int64_t offset, std::int64_t storage_bytes) {
  std::int64_t last = offset;
  for (int axis = 0; axis < view.rank; ++axis) last += (view.shape[axis] - 1) * view.strides[axis];
  return (last + 1) * static_cast<std::int64_t>(tt_element_size(view.element_type)) <=
         storage_bytes;
}

// Describes where a tensor's elements lie in its storage.
struct Geometry {
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  std::int64_t offset = 0;
};

class TensorReader {
 public:
  explicit TensorReader(PyObject* callbacks) : tensor_type_(Attribute(callbacks, "tensor_type")) {}
  virtual ~TensorReader() = default;

  // Fills `facts` for a plain tensor, which is a dense one whose memory holds its values. Returns
  // false, with no error set, for any other. The view is valid until Python code next runs.
  bool ReadPlain(PyObject* tensor, TensorFacts& facts) {
    if (PyObject_TypeCheck(tensor, reinterpret_cast<PyTypeObject*>(tensor_type())) == 0) {
      return false;
    }
    try {
      return ReadOrThrow(tensor, facts);
    } catch (const PythonError&) {
      // Sparse and nested tensors, for example, raise when asked for a storage or sizes.
      PyErr_Clear();
      return false;
    }
  }

  // Returns a way to measure a large tensor on the framework's own threads, which are idle while a
  // hook runs. Returns null if those threads can't be used, or if there is only one.
  virtual tt_parallel_for BorrowThreads(bool /*is_weight*/) { return nullptr; }

  // Between these two calls, the user's overrides and modes don't see this thread's tensor
  // operations.
  virtual PyRef BeginIsolation() = 0;
  virtual void EndIsolation(PyRef token) = 0;

 protected:
  [[nodiscard]] PyObject* tensor_type() const { return tensor_type_; }

 private:
  virtual bool ReadOrThrow(PyObject* tensor, TensorFacts& facts) = 0;

  PyRef tensor_type_;
};

inline tt_call BackwardCallOf(tt_call forward) {
  forward.is_backward = true;
  forward.stack = 0;
  forward.flags = 0;
  return forward;
}

struct Description;

class Autograd {
 public:
  // Follows a call in progress, and remembers where the call's arguments came from.
  class CallWatch {
   public:
    virtual ~CallWatch() = default;
    virtual void WatchResult(const tt_call& forward, PyObject* result) = 0;
  };

  virtual ~Autograd() = default;

  // These arrange for the backward call that matches a forward call to be recorded. They may return
  // null. If WatchApi does, pass the API's result to WatchApiResult.
  virtual std::unique_ptr<CallWatch> WatchApi(std::string_view name,
                                              const Arguments& arguments) = 0;
  virtual void WatchApiResult(const tt_call& forward, PyObject* result) = 0;
  virtual std::unique_ptr<CallWatch> WatchModule(const Arguments& arguments) = 0;
  // This is for an operator that msprobe leaves out. A view's gradients need not be measured.
  virtual std::unique_ptr<CallWatch> WatchOperator(const Arguments& arguments, bool makes_view) = 0;

  // Returns whether the module has forward hooks or pre-hooks of its own.
  virtual bool HasHooks(PyObject* module) = 0;
  // Returns the dict of a module's own parameters, in which a value may be None.
  virtual PyRef ParametersOf(PyObject* module) = 0;
  virtual bool RequiresGradient(PyObject* tensor) = 0;
  // Calls `hook` with each gradient of `tensor`, until EndStep.
  virtual void WatchTensor(PyObject* tensor, PyObject* hook) = 0;

  // Returns a function that describes a gradient of `tensor`, with the calls that sent it.
  virtual std::function<void(Description&, PyObject*)> GradientDescriberOf(PyObject* tensor) = 0;
  // Call this before a backward pass begins at `tensor`.
  virtual void WatchLoss(PyObject* tensor) = 0;

  // Records the backward calls that an exception left open.
  virtual void EndBackwardPasses() = 0;
  // Removes the step's hooks from the tensors and nodes that may outlive the step.
  virtual void EndStep() = 0;
};

}  // namespace tensortap
