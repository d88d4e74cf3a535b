#ifndef TENSORTAP_HOOKS_NATIVE_CPYTHON_THREAD_STATE_H_
#define TENSORTAP_HOOKS_NATIVE_CPYTHON_THREAD_STATE_H_

#include <Python.h>

#include <cstdint>

namespace tensortap {

struct StackNode;

// The innermost recorded module call that is running.
struct Nesting {
  std::uint64_t step_serial = 0;  // In any other step, that call is no parent.
  std::uint32_t name = 0;
  std::uint32_t index = 0;
  // The frame that called it, and the stack from there out. Neither changes until it returns.
  const PyFrameObject* frame = nullptr;
  const StackNode* stack = nullptr;
};

struct ThreadState {
  bool internal = false;         // We are running, so calls are ours and not the user's.
  bool compiler_active = false;  // The framework's compiler intercepts Python frames.
  bool inside_api = false;
  bool inside_model = false;          // Kept only in a preloaded process.
  const void* module_call = nullptr;  // Identifies the innermost recorded one, hooks included.
  Nesting nesting;
};

inline ThreadState& ThisThread() {
  static constinit thread_local ThreadState state;
  return state;
}

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_CPYTHON_THREAD_STATE_H_
