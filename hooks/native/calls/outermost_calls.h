// Tells Python of the module calls that are not inside a model's call, so that it can find the
// steps of an unmodified script. Each call inside a model costs only one test of a flag.
#pragma once

#include "hooks/native/cpython/patch.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

// If `before` or `after` raises, the intercepted call raises that exception.
struct OutermostListener {
  PyRef before;        // This takes the module, and returns True if it is a model.
  PyRef after;         // This takes a model, and whether the model's call returned.
  PyRef set_compiler;  // See CompilerPause.
};

// Observes `patch`, whose callable takes the module as its first argument.
void WatchOutermostCalls(Patch& patch, OutermostListener listener);

}  // namespace tensortap
