// Defines the functions of tensortap._native that keep us from disturbing the trainer's process.
#pragma once

#include <Python.h>

namespace tensortap {

// Returns a table for PyModule_AddFunctions. hooks/tensortap/_native.pyi describes the functions.
PyMethodDef* ProcessFunctions();

}  // namespace tensortap
