#include "hooks/native/calls/kernel_bracket.h"

#include <span>

#include "hooks/native/cpython/callback.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {
namespace {

bool WantsKernels(const tt_call& call) { return (call.wanted & TT_WANTS_KERNELS) != 0; }

}  // namespace

KernelBracket::KernelBracket(Reporter& reporter, PyObject* support, PyObject* set_in_api)
    : reporter_(reporter),
      set_in_api_(PyRef::Share(set_in_api)),
      mark_graph_(Attribute(support, "mark_graph")),
      hook_around_backward_(Attribute(support, "hook_around_backward")) {}

PyRef KernelBracket::BeforeCall(const tt_call& forward) {
  if (WantsKernels(forward)) Switch(forward, true);
  // This only queries the filter. The backward call is recorded when it runs.
  tt_call backward = BackwardTwinOf(forward);
  tt_call_begin(reporter_.session(), &backward);
  return WantsKernels(backward) ? Call(mark_graph_) : PyRef();
}

void KernelBracket::AfterCall(const tt_call& forward, PyObject* mark, PyObject* result) {
  if (WantsKernels(forward)) Switch(forward, false);
  if (mark == nullptr || result == nullptr) return;
  tt_call backward = BackwardTwinOf(forward);
  backward.stack = forward.stack;
  const auto hook = [&](bool is_on) {
    return MakeCallback([this, is_on, backward,
                         step = reporter_.step_serial()](std::span<PyObject* const> /*unused*/) {
      if (reporter_.IsRecording(step)) reporter_.Internally([&] { Switch(backward, is_on); });
    });
  };
  Call(hook_around_backward_, result, mark, hook(true), hook(false));
}

void KernelBracket::Switch(const tt_call& call, bool is_on) {
  if (is_on) tt_set_kernel_origin(reporter_.session(), &call);
  Call(set_in_api_, is_on ? Py_True : Py_False);
}

}  // namespace tensortap
