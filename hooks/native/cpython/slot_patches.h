// Makes the patches of operations that the interpreter enters through a slot of the object's type,
// and not by calling a function. Use Patch::Of, which keeps one patch for each operation.
#pragma once

#include <Python.h>

#include "hooks/native/cpython/patch.h"

namespace tensortap {

// These patch `object[key]` and `object[key] = value`, for `type` and its subclasses.
Patch* NewItemPatch(PyTypeObject* type);
Patch* NewItemAssignmentPatch(PyTypeObject* type);

// Patches the reading of a property that is written in C.
Patch* NewPropertyPatch(PyGetSetDescrObject* property);

}  // namespace tensortap
