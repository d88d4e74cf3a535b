#include "hooks/native/calls/api_kernel_dump.h"

#include <span>

#include "hooks/native/cpython/callback.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {
namespace {

bool WantsKernels(const tt_call& call) { return (call.wanted & TT_WANTS_KERNELS) != 0; }

}  // namespace

ApiKernelDump::ApiKernelDump(HookContext& context, PyObject* callbacks, PyObject* set_in_api)
    : context_(context),
      set_in_api_(PyRef::Share(set_in_api)),
      next_sequence_number_(Attribute(callbacks, "next_sequence_number")),
      hook_around_backward_(Attribute(callbacks, "hook_around_backward")) {}

PyRef ApiKernelDump::BeforeCall(const tt_call& forward) {
  if (WantsKernels(forward)) Switch(forward, true);
  // This only queries the filter. The backward call is recorded when it runs.
  tt_call backward = BackwardCallOf(forward);
  tt_call_begin(context_.session(), &backward);
  return WantsKernels(backward) ? Call(next_sequence_number_) : PyRef();
}

void ApiKernelDump::AfterCall(const tt_call& forward, PyObject* mark, PyObject* result) {
  if (WantsKernels(forward)) Switch(forward, false);
  if (mark == nullptr || result == nullptr) return;
  tt_call backward = BackwardCallOf(forward);
  backward.stack = forward.stack;
  const auto hook = [&](bool is_on) {
    return MakeCallback([this, is_on, backward,
                         step = context_.step_serial()](std::span<PyObject* const> /*unused*/) {
      if (context_.IsRecording(step)) context_.Internally([&] { Switch(backward, is_on); });
    });
  };
  Call(hook_around_backward_, result, mark, hook(true), hook(false));
}

void ApiKernelDump::Switch(const tt_call& call, bool is_on) {
  if (is_on) tt_set_kernel_origin(context_.session(), &call);
  Call(set_in_api_, is_on ? Py_True : Py_False);
}

}  // namespace tensortap
