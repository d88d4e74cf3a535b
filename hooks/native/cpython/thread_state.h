#pragma once

#include <Python.h>

#include <cstdint>

namespace tensortap {

struct CompiledRegion;
struct StackNode;

// Identifies the innermost recorded module call that is running on a thread.
struct Nesting {
  std::uint64_t step_serial = 0;  // The call is a parent only of calls in this step.
  std::uint32_t name = 0;
  std::uint32_t index = 0;
  // These are the frame that made the call, and the stack from that frame outwards. Neither changes
  // until the call returns.
  const PyFrameObject* frame = nullptr;
  const StackNode* stack = nullptr;
};

struct ThreadState {
  bool internal = false;         // Our code is running, so calls are not the user's.
  bool compiler_active = false;  // The framework's compiler intercepts Python frames.
  bool inside_api = false;
  bool inside_operator = false;  // An operator that msprobe leaves out is running.
  bool inside_model = false;     // Only a preloaded process tracks this.
  bool inside_pass = false;      // A model is running, and its call has been seen by pass_calls.h.
  // This identifies the innermost recorded module call, including the time that its hooks run.
  const void* module_call = nullptr;
  Nesting nesting;
  CompiledRegion* compiled_region = nullptr;  // This is the recorded region that is running.
};

inline ThreadState& ThisThread() {
  static constinit thread_local ThreadState state;
  return state;
}

}  // namespace tensortap
