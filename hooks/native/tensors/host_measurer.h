// Measures tensors in host memory. A tensor that one hook meets twice is read only once, which
// matters because an operator and the modules around it often all see the same gradient.
#pragma once

#include <Python.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/description.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

struct HostMeasurement {
  bool is_valid = false;  // This is false if the tensor is unreadable or empty.
  tt_statistics statistics{};
  std::uint32_t checksum = 0;
  std::uint32_t raw_checksum = 0;
};

class HostMeasurer {
 public:
  HostMeasurer(tt_session* session, TensorReader& reader) : session_(session), reader_(reader) {}

  // Adds the statistics of `tensor`, which `facts` describes, to `into`.
  void Add(Description& into, PyObject* tensor, const TensorFacts& facts);

  struct StateTensor {
    PyRef tensor;
    bool is_weight;
  };
  // Returns the size of a plain tensor's elements in host memory, or 0 for any other tensor.
  std::int64_t BytesOnHost(PyObject* tensor);
  // Measures plain tensors of the training state together, so that threads can share the small ones
  // too. The results have the same order, and the same bits as Add's.
  std::vector<HostMeasurement> MeasureTogether(std::span<const StateTensor> tensors);

  // Drops the cached statistics. Call it whenever the user's code has run, or is about to.
  void Forget() {
    while (count_ > 0) known_[--count_].tensor = {};
  }

 private:
  struct Known {
    PyRef tensor;  // Holding the tensor keeps another from taking its address.
    HostMeasurement measurement;
  };

  tt_parallel_for ThreadsFor(bool is_state, const TensorFacts& facts);
  [[nodiscard]] int ChecksumKind() const;

  tt_session* session_;
  TensorReader& reader_;
  std::array<Known, 8> known_;
  std::size_t count_ = 0;
};

}  // namespace tensortap
