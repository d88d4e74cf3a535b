// Measures tensors in host memory, and reads one only once while nothing else can have run: a
// gradient is often both received and passed on, by an operator and by the modules around it.
#ifndef TENSORTAP_HOOKS_NATIVE_TENSORS_HOST_MEASURER_H_
#define TENSORTAP_HOOKS_NATIVE_TENSORS_HOST_MEASURER_H_

#include <Python.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "client/tensortap.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

class HostMeasurer {
 public:
  HostMeasurer(tt_session* session, TensorReader& reader) : session_(session), reader_(reader) {}

  // `facts` are those of `tensor`.
  void Add(tt_values* values, PyObject* tensor, const TensorFacts& facts);

  // Call it whenever code that isn't ours has run, or is about to.
  void Forget() {
    while (count_ > 0) known_[--count_].tensor = {};
  }

 private:
  struct Measurement {
    PyRef tensor;  // Held, so that no other takes its address.
    tt_statistics statistics{};
    std::uint32_t checksum = 0;
    std::uint32_t raw_checksum = 0;

    void AddTo(tt_values* values, const TensorFacts& facts) const;
  };

  tt_session* session_;
  TensorReader& reader_;
  std::array<Measurement, 8> known_;
  std::size_t count_ = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_TENSORS_HOST_MEASURER_H_
