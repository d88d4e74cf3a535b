// Reads MindSpore's tensors through the CPython C API, so that one build serves every version.
#pragma once

#include <Python.h>

#include <cstdint>

#include "client/tensortap.h"
#include "hooks/native/cpython/accessor.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/dtype_table.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

class MindSporeTensorReader final : public TensorReader {
 public:
  MindSporeTensorReader(tt_session* session, PyObject* callbacks);

  // No isolation is needed, because overrides and modes don't see the C++ class's own accessors.
  PyRef BeginIsolation() override { return {}; }
  void EndIsolation(PyRef /*token*/) override {}

 private:
  // For a tensor on the CPU, this waits for the kernels that MindSpore's threads have yet to run.
  bool ReadOrThrow(PyObject* tensor, TensorFacts& facts) override;
  bool ReadMemory(PyObject* tensor, TensorFacts& facts) const;

  DtypeTable dtypes_;
  std::uint32_t type_name_;
  Accessor dtype_;
  Accessor shape_;
  Accessor device_;
  Accessor initializer_;
  Accessor data_ptr_;
  Accessor stride_;
  Accessor storage_offset_;
  Accessor untyped_storage_;
  PyRef nbytes_;
};

}  // namespace tensortap
