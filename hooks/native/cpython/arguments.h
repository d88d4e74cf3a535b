#pragma once

#include <Python.h>

#include <cstddef>
#include <span>

#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

// Borrows a call's arguments, in whichever form the interpreter passed them.
struct Arguments {
  PyObject* self = nullptr;  // If set, this counts as the first positional argument.
  std::span<PyObject* const> positional;
  PyObject* keyword_names = nullptr;  // The values for this tuple of names follow `positional`.
  PyObject* keyword_dict = nullptr;

  template <typename Visit>
  void ForEachPositional(Visit visit) const {
    if (self != nullptr) visit(self);
    for (PyObject* value : positional) visit(value);
  }

  template <typename Visit>
  void ForEachKeyword(Visit visit) const {
    if (keyword_dict != nullptr) ForEachEntry(keyword_dict, visit);
    if (keyword_names == nullptr) return;
    PyObject* const* value = positional.data() + positional.size();
    for (PyObject* name : ItemsOf(keyword_names)) visit(name, *value++);
  }

  [[nodiscard]] PyObject* First() const {
    if (self != nullptr) return self;
    return positional.empty() ? nullptr : positional.front();
  }

  // Drops the first positional argument. `self` must be null.
  [[nodiscard]] Arguments WithoutFirst() const {
    Arguments rest = *this;
    rest.positional = positional.subspan(1);
    return rest;
  }
};

}  // namespace tensortap
