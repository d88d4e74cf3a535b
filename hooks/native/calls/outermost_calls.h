// Tells Python of the module calls that no model's call encloses, which is how the steps of an
// unmodified script are found. The calls inside cost one test each.
#ifndef TENSORTAP_HOOKS_NATIVE_CALLS_OUTERMOST_CALLS_H_
#define TENSORTAP_HOOKS_NATIVE_CALLS_OUTERMOST_CALLS_H_

#include "hooks/native/cpython/patch.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

// What the first two raise is raised by the intercepted call.
struct OutermostListener {
  PyRef before;        // Takes the module, and returns True if it is a model.
  PyRef after;         // For a model: takes the module, and whether its call returned.
  PyRef set_compiler;  // Gives the thread's frames to a compiler or to None, and returns the last.
};

// Observes `patch`, whose first argument is the module.
void WatchOutermostCalls(Patch& patch, OutermostListener listener);

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_CALLS_OUTERMOST_CALLS_H_
