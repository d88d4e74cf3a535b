// Reads a tensor through torch's stable C functions, several times faster than through Python.
//
// Those functions don't check that a tensor is plain, and they log an error for one that they can't
// read. So they are used only for a tensor with the same dispatch keys and dtype as one that
// TorchTensorReader has already accepted through Python. The keys identify the device, the layout,
// lazy negation and every kind of wrapper. Their place in memory is found by searching for the
// value that torch reports, and is checked again for each new kind of tensor.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

class DirectReader {
 public:
  explicit DirectReader(PyObject* callbacks);

  // Fills the view and the dtype's name. Returns false if the tensor must be read through Python.
  bool Read(PyObject* tensor, TensorFacts& facts) const;
  // Accepts this kind of tensor from now on. `facts` were read through Python from a tensor that
  // has elements.
  void Learn(PyObject* tensor, const TensorFacts& facts);

 private:
  // The handle is the address of a pointer to the tensor's implementation. A getter returns 0 on
  // success.
  template <typename Value>
  using Getter = std::int32_t (*)(const void* handle, Value* value);

  struct Kind {
    std::uint64_t keys;
    std::int32_t scalar_type;
    tt_element_type element_type;
    std::uint32_t dtype_name;
  };

  [[nodiscard]] const void* HandleOf(PyObject* tensor) const;
  bool Locate(PyObject* tensor, std::uint64_t& keys);

  PyRef identify_;
  bool can_learn_ = false;
  Getter<std::int32_t> get_dtype_ = nullptr;
  Getter<std::int64_t> get_rank_ = nullptr;
  Getter<std::int64_t*> get_sizes_ = nullptr;
  Getter<std::int64_t*> get_strides_ = nullptr;
  Getter<std::int64_t> get_storage_offset_ = nullptr;
  Getter<std::int64_t> get_storage_bytes_ = nullptr;
  Getter<void*> get_data_ = nullptr;

  // These are offsets in words, within the Python object and within the implementation. They are
  // valid once a kind is known.
  std::size_t handle_place_ = 0;
  std::size_t keys_place_ = 0;
  std::vector<Kind> kinds_;
};

}  // namespace tensortap
