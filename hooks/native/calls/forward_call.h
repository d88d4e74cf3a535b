// Holds the steps that recording an API call and recording a module call share.
#pragma once

#include <cstdint>

#include "client/tensortap.h"
#include "hooks/native/calls/call_effects.h"
#include "hooks/native/calls/call_names.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/calls/stack_table.h"
#include "hooks/native/cpython/arguments.h"
#include "hooks/native/cpython/thread_state.h"
#include "hooks/native/tensors/description.h"

namespace tensortap {

struct ForwardCall {
  tt_call call{};
  Description description;
  CallTensors tensors;
  std::uint64_t step_serial = 0;  // This is 0 if the call isn't being recorded.
};

// The manifest already says what is unseen in a region that has a record, in either direction.
inline bool IsInRecordedRegion(const StackNode& stack) {
  return ThisThread().compiled_region != nullptr || (stack.flags & kFrameIsCompiledBackward) != 0;
}

// Returns whether a compiler makes the calls beneath `stack`, and if so notes that in the manifest.
inline bool IsHidden(HookContext& context, const StackNode& stack) {
  if ((stack.flags & kFrameHidesCalls) == 0) return false;
  if (IsInRecordedRegion(stack)) return true;
  context.NoteUnseen("Calls made by a compiler, a tracer or their output are not recorded.",
                     stack.users_stack_id);
  return true;
}

// Sets the call's parent to the innermost running module call, or else to `region`.
inline void SetParent(const HookContext& context, std::uint32_t region, tt_call& call) {
  const Nesting& nesting = ThisThread().nesting;
  const bool is_nested = nesting.step_serial == context.step_serial();
  call.parent_name = is_nested ? nesting.name : region;
  call.parent_index = is_nested ? nesting.index : 0;
}

// Numbers the call and sends its inputs. Call this inside HookContext::Internally.
inline void EnterCall(HookContext& context, CallName& name, const StackNode& stack,
                      const Arguments& arguments, ForwardCall& forward,
                      InputContents contents = {}) {
  tt_call& call = forward.call;
  call.name = name.IdIn(context.session());
  const std::uint32_t region = name.kind == TT_NAME_MODULE ? 0 : stack.region;
  call.index = context.tape().IsTaping() ? context.tape().Number(name, region)
                                         : name.NextIndex(context.step_serial());
  call.stack = stack.stack_id;
  if ((stack.flags & kFrameRecomputes) != 0) call.flags = TT_CALL_IS_RECOMPUTE;
  SetParent(context, region, call);
  forward.step_serial = context.step_serial();

  context.BeginCall(call);
  forward.description = context.NewDescription(call.wanted);
  if (!forward.description.is_taped) {
    context.Guarded([&] { context.effects().Enter(name, arguments, forward.tensors); });
  }
  if (HookContext::BeginSection(forward.description, call, TT_SECTION_INPUT_ARGS)) {
    context.walker().AddPositional(forward.description, arguments, contents);
  }
  if (HookContext::BeginSection(forward.description, call, TT_SECTION_INPUT_KWARGS)) {
    context.walker().AddKeywords(forward.description, arguments, contents.others);
  }
  context.SendEnter(call, forward.description);
  context.Suspend(forward.description);
}

// Sends the end of a call. A null `result` means that the call raised. `parameters` may be null.
inline void ExitCall(HookContext& context, ForwardCall& forward, PyObject* result,
                     TensorDescriber::Content content, PyObject* parameters) {
  context.EndCall(forward.call);
  if (content == TensorDescriber::Content::kUninitialised) {
    forward.tensors.effect = MemoryEffect::kAllocates;
  }
  context.Guarded(
      [&] { context.effects().Exit(forward.call, result, parameters, forward.tensors); });
  forward.description.lists_producers = forward.tensors.encloses();
  if (result != nullptr &&
      HookContext::BeginSection(forward.description, forward.call, TT_SECTION_OUTPUT)) {
    context.walker().AddResult(forward.description, result, content);
  }
  if (parameters != nullptr &&
      HookContext::BeginSection(forward.description, forward.call, TT_SECTION_PARAMETERS)) {
    context.walker().AddParameters(forward.description, parameters);
  }
  context.Guarded([&] { context.effects().Finish(forward.call, forward.tensors); });
  context.SendExit(forward.call, forward.description);
}

}  // namespace tensortap
