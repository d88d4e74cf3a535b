// Sends the elements of saved tensors, either at once or when it is known that they are wanted.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

// Holds one record's tensors under overflow_check, which saves them only if one is not finite.
struct DeferredSaves {
  struct Save {
    std::uint64_t payload;
    PyRef tensor;
    bool is_copy;
  };

  std::vector<Save> saves;
  bool non_finite = false;
  bool record_is_whole = false;
  std::size_t awaited_results = 0;  // A device has yet to deliver this many statistics.
};

class TensorSaver {
 public:
  TensorSaver(tt_session* session, TensorReader& reader, PyObject* callbacks);

  // Returns a copy on the same device, which later writes to `tensor` don't change.
  [[nodiscard]] PyRef Copy(PyObject* tensor) const { return Call(copy_, tensor); }

  // Returns `tensor` on the host, and fills `facts`, which stays valid while the result lives.
  PyRef Fetch(PyObject* tensor, TensorFacts& facts) const;

  // Copies the deferred tensors. Call it before any code runs that could change them.
  void CopyDeferred(DeferredSaves& deferred) const;
  // Sends the deferred tensors if one is not finite, or copies them if that is not known yet.
  void SendIfNonFinite(DeferredSaves& deferred) const;

 private:
  tt_session* session_;
  TensorReader& reader_;
  PyRef copy_;
  PyRef to_host_;
};

}  // namespace tensortap
