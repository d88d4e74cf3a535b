#pragma once

#include <Python.h>

#include "hooks/native/cpython/arguments.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

// Holds a call's arguments in a new list and a new dict, which Python code may keep or change.
struct CopiedArguments {
  PyRef positional;
  PyRef keywords;
};

inline CopiedArguments CopyOf(const Arguments& arguments) {
  CopiedArguments copy{.positional = PyRef::Checked(PyList_New(0)),
                       .keywords = PyRef::Checked(PyDict_New())};
  arguments.ForEachPositional([&](PyObject* value) {
    if (PyList_Append(copy.positional, value) != 0) throw PythonError();
  });
  arguments.ForEachKeyword([&](PyObject* key, PyObject* value) {
    if (PyDict_SetItem(copy.keywords, key, value) != 0) throw PythonError();
  });
  return copy;
}

}  // namespace tensortap
