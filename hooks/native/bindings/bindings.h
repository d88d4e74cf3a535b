// Builds the module tensortap._native, whose contents _native.pyi documents.
#pragma once

#include <Python.h>

#include <map>
#include <string>

#include "hooks/native/bindings/recorder.h"

namespace tensortap {

// Returns the module, or null with an error set. The keys are the frameworks' names in dump.json.
PyObject* CreateNativeModule(std::map<std::string, Framework> frameworks);

}  // namespace tensortap
