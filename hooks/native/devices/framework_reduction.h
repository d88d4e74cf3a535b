// Computes statistics with the framework's own operators, which work on any device.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "client/stats/statistics.h"
#include "hooks/native/cpython/py_ref.h"
#include "proto/abi/statistics.h"

namespace tensortap {

class FrameworkReduction {
 public:
  explicit FrameworkReduction(PyObject* callbacks)
      : reduce_(Attribute(callbacks, "reduce_on_device")),
        read_back_(Attribute(callbacks, "read_back")) {}

  void BeginHook() { ++hook_; }

  // Queues the work on the tensor's stream without waiting for it, and returns a
  // tensortap._core.device_meter.Measurement. `origin` may be None.
  [[nodiscard]] PyRef Begin(PyObject* tensor, PyObject* origin, bool is_weight) const {
    return Call(reduce_, tensor, origin, FromInteger(hook_), is_weight ? Py_True : Py_False);
  }

  // Waits for the device, and returns the statistics of each reduction. Only a weight has a
  // checksum.
  [[nodiscard]] std::vector<WeightStatistics> ReadBack(std::span<const PyRef> reductions) const {
    if (reductions.empty()) return {};
    const PyRef tuple = PyRef::Checked(PyTuple_New(std::ssize(reductions)));
    for (Py_ssize_t index = 0; index < std::ssize(reductions); ++index) {
      PyTuple_SET_ITEM(tuple.get(), index, Py_NewRef(reductions[index].get()));
    }
    std::vector<WeightStatistics> all;
    const PyRef results = Call(read_back_, tuple);
    for (PyObject* result : ItemsOf(results)) {
      const std::size_t size = PyBytes_Check(result) == 0 ? 0 : PyBytes_GET_SIZE(result);
      if (size != sizeof(Statistics) && size != sizeof(WeightStatistics)) {
        PyErr_SetString(PyExc_TypeError, "read_back must give the bytes of a tt_statistics");
        throw PythonError();
      }
      std::memcpy(&all.emplace_back(), PyBytes_AS_STRING(result), size);
    }
    return all;
  }

 private:
  PyRef reduce_;
  PyRef read_back_;
  std::int64_t hook_ = 0;
};

}  // namespace tensortap
