// Declares how a framework tells which memory a tensor lies in, without keeping that memory alive.
#pragma once

#include <Python.h>

#include <cstdint>

#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/dataflow/extent.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

// The first three fields are addresses, which serve only as keys.
struct TensorIdentity {
  std::uintptr_t storage = 0;  // This is 0 if the tensor can't be followed.
  std::uintptr_t object = 0;
  // The framework counts in-place writes, in a counter that a tensor shares with its views. One
  // storage may have several counters, and this is 0 for a tensor that has none.
  std::uintptr_t counter = 0;
  std::int64_t version = 0;
};

struct PlacedTensor {
  TensorIdentity identity;
  Region region;
};

class Storages {
 public:
  virtual ~Storages() = default;

  // Returns the plain tensor that holds the values of a tensor's subclass, or null.
  virtual PyRef Unwrap(PyObject* tensor) = 0;
  // `plain` is `tensor` itself, or the tensor that holds its values.
  virtual TensorIdentity Identify(PyObject* tensor, PyObject* plain) = 0;
  // Returns false if the tensor has no elements in memory. `facts` is null unless they are at hand.
  virtual bool FindRegion(PyObject* plain, const TensorFacts* facts, Region& region) = 0;

  // Returns a number that changes if a living gradient is replaced or written, or 0 if none does.
  virtual std::uint64_t KeyOfValues(PyObject* /*gradient*/) { return 0; }

  // These manage a weak reference to a storage that is alive when `Refer` is called. They let no
  // other thread run.
  virtual PyRef Refer(std::uintptr_t storage) = 0;
  virtual bool IsAlive(PyObject* reference) = 0;
  virtual void Release(PyObject* reference) = 0;
  // Returns whether a living storage is the one referred to, and didn't just inherit its address.
  virtual bool IsSame(PyObject* reference, std::uintptr_t storage) = 0;
};

}  // namespace tensortap
