// Measures tensors in host memory. A tensor that one hook meets twice is read only once, which
// matters because an operator and the modules around it often all see the same gradient.
#pragma once

#include <Python.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "client/tensortap.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/description.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

class HostMeasurer {
 public:
  HostMeasurer(tt_session* session, TensorReader& reader) : session_(session), reader_(reader) {}

  // Adds the statistics of `tensor`, which `facts` describes, to `into`.
  void Add(Description& into, PyObject* tensor, const TensorFacts& facts);

  // Drops the cached statistics. Call it whenever the user's code has run, or is about to.
  void Forget() {
    while (count_ > 0) known_[--count_].tensor = {};
  }

 private:
  struct Measurement {
    PyRef tensor;  // Holding the tensor keeps another from taking its address.
    tt_statistics statistics{};
    std::uint32_t checksum = 0;
    std::uint32_t raw_checksum = 0;

    void AddTo(tt_values* values, const TensorFacts& facts) const;
  };

  tt_parallel_for ThreadsFor(const Description& into, const TensorFacts& facts);
  // Returns false if the tensor is unreadable or empty.
  bool Measure(const TensorFacts& facts, tt_parallel_for threads, Measurement& out) const;

  tt_session* session_;
  TensorReader& reader_;
  std::array<Measurement, 8> known_;
  std::size_t count_ = 0;
};

}  // namespace tensortap
