// What the recorder needs of a framework on the per-call path. Everything rarer is asked of the
// Python object called `support` (tensortap._core.support.Support).
#ifndef TENSORTAP_HOOKS_NATIVE_TENSORS_FRAMEWORK_H_
#define TENSORTAP_HOOKS_NATIVE_TENSORS_FRAMEWORK_H_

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
  tt_tensor view{};  // On a device, `data` is null.
  tt_tensor_labels labels{};
  bool on_device = false;
  int cuda_device = -1;  // The ordinal, if the device is a CUDA GPU.
  const void* cuda_data = nullptr;
  std::array<std::int64_t, TT_MAX_RANK> shape;
  std::array<std::int64_t, TT_MAX_RANK> strides;
  std::array<std::int64_t, TT_MAX_RANK> origin;
};

// Whether the elements of a view that has some lie in a storage of that size. No framework checks
// this, and sharding frees the storage under live tensors.
inline bool FitsStorage(const tt_tensor& view, std::int64_t offset, std::int64_t storage_bytes) {
  std::int64_t last = offset;
  for (int axis = 0; axis < view.rank; ++axis) last += (view.shape[axis] - 1) * view.strides[axis];
  return (last + 1) * static_cast<std::int64_t>(tt_element_size(view.element_type)) <=
         storage_bytes;
}

// Where a tensor's elements lie in its storage.
struct Geometry {
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  std::int64_t offset = 0;
};

class TensorReader {
 public:
  explicit TensorReader(PyObject* support) : tensor_type_(Attribute(support, "tensor_type")) {}
  virtual ~TensorReader() = default;

  // Fills `facts` for a dense tensor whose memory holds its values. False, with no error set, for
  // any other. The view is valid until Python code next runs.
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

  // For a large tensor: the framework's own threads, which are idle while a hook runs, or null.
  virtual tt_parallel_for BorrowThreads() { return nullptr; }

  // Between these two, the user's overrides and modes don't see what this thread does to tensors.
  virtual PyRef BeginIsolation() = 0;
  virtual void EndIsolation(PyRef token) = 0;

 protected:
  [[nodiscard]] PyObject* tensor_type() const { return tensor_type_; }

 private:
  virtual bool ReadOrThrow(PyObject* tensor, TensorFacts& facts) = 0;

  PyRef tensor_type_;
};

inline tt_call BackwardTwinOf(tt_call forward) {
  forward.is_backward = true;
  forward.stack = 0;
  forward.flags = 0;
  return forward;
}

class Autograd {
 public:
  // A call in progress, which has noted where its arguments came from.
  class CallWatch {
   public:
    virtual ~CallWatch() = default;
    virtual void WatchResult(const tt_call& forward, PyObject* result) = 0;
  };

  virtual ~Autograd() = default;

  // These arrange for a forward call's backward twin to be reported. A watch may be null, and an
  // API's result then goes to WatchApiResult.
  virtual std::unique_ptr<CallWatch> WatchApi(std::string_view name,
                                              const Arguments& arguments) = 0;
  virtual void WatchApiResult(const tt_call& forward, PyObject* result) = 0;
  virtual std::unique_ptr<CallWatch> WatchModule(const Arguments& arguments) = 0;

  // Whether the module has forward hooks or pre-hooks of its own.
  virtual bool HasHooks(PyObject* module) = 0;
  // The dict of a module's own parameters, in which a value may be None.
  virtual PyRef ParametersOf(PyObject* module) = 0;
  virtual bool RequiresGradient(PyObject* tensor) = 0;
  // Calls `hook` with each gradient of `tensor`, until EndStep.
  virtual void WatchTensor(PyObject* tensor, PyObject* hook) = 0;

  // Reports the backward calls that an exception left open.
  virtual void EndBackwardPasses() = 0;
  // Takes the step's hooks off whatever may outlive it.
  virtual void EndStep() = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_TENSORS_FRAMEWORK_H_
