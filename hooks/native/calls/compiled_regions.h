// Records the borders of compiled code as `Compiled.` calls, and tells Python when a compiler's
// generated program runs, so that Python can record its kernels (see kernel_launches.h).
//
// Only the outermost region on a thread has a record. A region is no parent of msprobe's calls,
// since those must stay as msprobe would write them.
#pragma once

#include <Python.h>

#include <memory>

#include "hooks/native/calls/call_names.h"
#include "hooks/native/calls/forward_call.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/calls/stack_table.h"
#include "hooks/native/cpython/call_diversion.h"
#include "hooks/native/cpython/patch.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

inline constexpr char kUnrecordedRegion[] = "Calls inside a compiled region are not recorded.";

struct CompiledRegion {
  ForwardCall forward;
  std::unique_ptr<Autograd::CallWatch> watch;
  const StackNode* stack = nullptr;
  PyRef progress;  // This is the listener's object for the region.
};

class CompiledRegions {
 public:
  CompiledRegions(HookContext& context, StackTable& stacks, CallNames& names, Autograd& autograd);

  // The listener is a tensortap.pytorch.compiled.regions.CompiledCode. Without one, nothing is
  // recorded.
  void set_listener(PyObject* listener);

  // Call this just before the compiler is turned on. Returns whether the code that it will run is
  // inside a recorded region.
  bool BeforeCompiling();

  // Returns whether a region that begins now on this thread would have a record.
  [[nodiscard]] bool CanBegin() const;
  // Handles the call of an object that is compiled as a whole. The first argument is that object.
  PyObject* HandleCompiledObject(const Invocation& invocation);

  // Returns the function that runs generated programs, or null if that has not been imported.
  PyRef FindProgramRunner();
  // Handles a call of that function. The first argument is the program.
  PyObject* HandleProgram(const Invocation& invocation);

  // Ends the record of this thread's region, because recording is ending inside that region.
  void CutShort();

 private:
  [[nodiscard]] bool IsWanted() const;
  PyObject* Record(PyObject* callee, const Arguments& arguments, const Invocation& invocation);
  void Begin(CompiledRegion& region, PyObject* callee, const Arguments& arguments);
  void End(CompiledRegion& region, PyObject* result);

  HookContext& context_;
  StackTable& stacks_;
  CallNames& names_;
  Autograd& autograd_;
  CallDiversion diversion_;
  PyRef listener_;
  PyRef set_compiler_;
};

}  // namespace tensortap
