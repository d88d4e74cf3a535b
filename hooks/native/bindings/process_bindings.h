// Defines the functions of tensortap._native that keep us from disturbing the trainer's process.
#ifndef TENSORTAP_HOOKS_NATIVE_BINDINGS_PROCESS_BINDINGS_H_
#define TENSORTAP_HOOKS_NATIVE_BINDINGS_PROCESS_BINDINGS_H_

#include <Python.h>

namespace tensortap {

// Returns a table for PyModule_AddFunctions. hooks/tensortap/_native.pyi describes the functions.
PyMethodDef* ProcessFunctions();

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_BINDINGS_PROCESS_BINDINGS_H_
