// Reads torch tensors through the CPython C API, so that one build serves every torch version.
#pragma once

#include <Python.h>

#include <cstdint>
#include <optional>
#include <thread>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/cpython/accessor.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/pytorch/direct_reader.h"
#include "hooks/native/tensors/dtype_table.h"
#include "hooks/native/tensors/framework.h"

struct DLPackExchangeAPI;

namespace tensortap {

class TorchTensorReader final : public TensorReader {
 public:
  TorchTensorReader(tt_session* session, PyObject* callbacks);

  tt_parallel_for BorrowThreads(bool is_weight) override;
  PyRef BeginIsolation() override;
  void EndIsolation(PyRef token) override;

  // Returns nothing for a tensor that isn't plain.
  std::optional<Geometry> GeometryOf(PyObject* tensor);

 private:
  bool ReadOrThrow(PyObject* tensor, TensorFacts& facts) override;
  bool ReadThroughPython(PyObject* tensor, bool exchangeable, TensorFacts& facts);
  void ReadLayout(PyObject* tensor, bool exchangeable, TensorFacts& facts) const;
  [[nodiscard]] bool HasItsMemory(PyObject* tensor, const tt_tensor& view) const;

  DtypeTable dtypes_;
  DirectReader direct_;
  PyRef exchange_capsule_;
  const DLPackExchangeAPI* exchange_ = nullptr;  // This is null before torch 2.10.
  std::uint32_t type_name_;

  Accessor dtype_;
  Accessor is_cpu_;
  Accessor is_cuda_;
  Accessor get_device_;
  Accessor is_neg_;
  Accessor is_conj_;
  Accessor requires_grad_;
  Accessor shape_;
  Accessor stride_;
  Accessor data_ptr_;
  Accessor storage_offset_;
  Accessor untyped_storage_;
  Accessor storage_bytes_;

  PyRef current_backward_pass_;
  tt_parallel_for parallel_for_ = nullptr;  // This is null before torch 2.10.
  std::int32_t (*count_threads_)(std::uint32_t*) = nullptr;
  std::thread::id thread_with_pool_;

  PyRef guard_type_;
  Accessor enter_guard_;
  Accessor exit_guard_;
  std::vector<PyRef> spare_guards_;
};

}  // namespace tensortap
