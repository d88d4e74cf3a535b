// Builds the module tensortap._native, whose contents _native.pyi documents.
#ifndef TENSORTAP_HOOKS_NATIVE_BINDINGS_BINDINGS_H_
#define TENSORTAP_HOOKS_NATIVE_BINDINGS_BINDINGS_H_

#include <Python.h>

#include <map>
#include <string>

#include "hooks/native/bindings/recorder.h"

namespace tensortap {

// Returns the module, or null with an error set. The keys are the frameworks' names in dump.json.
PyObject* CreateNativeModule(std::map<std::string, Framework> frameworks);

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_BINDINGS_BINDINGS_H_
