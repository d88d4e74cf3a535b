// Reads a tensor through torch's stable C functions, several times faster than through Python.
//
// Those check nothing that we need, and log what they can't read. So this serves only for tensors
// with the dispatch keys and dtype of one that the careful reader has accepted: the keys tell the
// device, the layout, lazy negation and every kind of wrapper. Where the keys lie in memory is
// found, and checked again, against what torch says of each tensor that is learnt from.
#ifndef TENSORTAP_HOOKS_NATIVE_PYTORCH_DIRECT_READER_H_
#define TENSORTAP_HOOKS_NATIVE_PYTORCH_DIRECT_READER_H_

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

  // Fills the view and the dtype's name. False for a tensor that must be read carefully.
  bool Read(PyObject* tensor, TensorFacts& facts) const;
  // `facts` are the careful reader's, for a tensor that has elements.
  void Learn(PyObject* tensor, const TensorFacts& facts);

 private:
  // The handle is the address of a pointer to the tensor's implementation. 0 is success.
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

  // In words, within the Python object and within the implementation. Valid once a kind is known.
  std::size_t handle_place_ = 0;
  std::size_t keys_place_ = 0;
  std::vector<Kind> kinds_;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_PYTORCH_DIRECT_READER_H_
