#include "hooks/native/cpython/stack_extender.h"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cfenv>
#include <csignal>
#include <utility>

#include "hooks/native/cpython/py_ref.h"

#if PY_VERSION_HEX >= 0x030E0000
// Python 3.14.0 lacks these functions, and the extension must still load there.
#pragma weak PyUnstable_ThreadState_SetStackProtection
#pragma weak PyUnstable_ThreadState_ResetStackProtection
#endif

namespace tensortap {
namespace {

// Pages take memory only once they are touched.
constexpr std::size_t kExtraStackBytes = std::size_t{128} << 20;
// A larger reserve would be of no use, and a main thread's stack may have no limit at all.
constexpr std::size_t kMaxReserveBytes = kExtraStackBytes / 2;
// Our own code needs this much stack, even in a thread that was given a tiny one.
constexpr std::size_t kMinReserveBytes = std::size_t{128} << 10;
// This is the largest page size of any supported machine.
constexpr std::size_t kGuardBytes = std::size_t{64} << 10;

// One stack is kept, since a loop at the switching depth would otherwise map one for every call.
void* spare_stack = nullptr;

void* TakeStack() {
  if (spare_stack != nullptr) return std::exchange(spare_stack, nullptr);
  void* const stack = mmap(nullptr, kExtraStackBytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) return nullptr;
  mprotect(stack, kGuardBytes, PROT_NONE);
  return stack;
}

void GiveBack(void* stack) {
  if (void* const older = std::exchange(spare_stack, stack)) munmap(older, kExtraStackBytes);
}

// Python 3.14 compares the stack pointer with the thread's stack, so it must be told of each move.
#if PY_VERSION_HEX >= 0x030E0000
bool CanLeaveThreadsStack() { return &PyUnstable_ThreadState_SetStackProtection != nullptr; }

// `stack` is an extra stack, or null for the thread's own.
void TellPythonOf(void* stack) {
  if (stack == nullptr) {
    PyUnstable_ThreadState_ResetStackProtection(PyThreadState_Get());
  } else {
    PyUnstable_ThreadState_SetStackProtection(PyThreadState_Get(), stack, kExtraStackBytes);
  }
}
#else
bool CanLeaveThreadsStack() { return true; }
void TellPythonOf(void* /*stack*/) {}
#endif

// This is null while the thread runs on its own stack.
constinit thread_local void* current_stack = nullptr;

struct ExtraStackCall {
  PyObject* (*run)(const void*);
  const void* call;
  PyObject* result;
  ucontext_t origin;
  std::fenv_t float_settings;
};

// makecontext can't pass a pointer, so it goes here. The GIL is held until it has been read.
ExtraStackCall* pending_call = nullptr;

void RunPendingCall() {
  ExtraStackCall& moved = *pending_call;
  moved.result = RunPython([&] { return moved.run(moved.call); });
  // Switching back would otherwise undo the call's changes to the signal mask and the
  // floating-point settings.
  pthread_sigmask(SIG_SETMASK, nullptr, &moved.origin.uc_sigmask);
  std::fegetenv(&moved.float_settings);
}

PyObject* RunOn(void* stack, PyObject* (*run)(const void*), const void* call) {
  ExtraStackCall moved{
      .run = run, .call = call, .result = nullptr, .origin = {}, .float_settings = {}};
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = kExtraStackBytes};
  context.uc_link = &moved.origin;
  makecontext(&context, RunPendingCall, 0);
  pending_call = &moved;
  void* const outer = std::exchange(current_stack, stack);
  TellPythonOf(stack);
  swapcontext(&moved.origin, &context);
  current_stack = outer;
  TellPythonOf(outer);
  pending_call = nullptr;
  std::fesetenv(&moved.float_settings);
  return moved.result;
}

}  // namespace

StackExtender::Reserve StackExtender::MeasureThreadsStack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {.start = 0, .bytes = 0};
  void* start = nullptr;
  std::size_t bytes = 0;
  pthread_attr_getstack(&attributes, &start, &bytes);
  pthread_attr_destroy(&attributes);
  return {.start = reinterpret_cast<std::uintptr_t>(start),
          .bytes = std::min(bytes, std::clamp(bytes / 2, kMinReserveBytes, kMaxReserveBytes))};
}

PyObject* StackExtender::RunFromReserve(PyObject* (*run)(const void*), const void* call) {
  if (reserve_.bytes == kUnmeasured) {
    reserve_ = MeasureThreadsStack();
    const auto here = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
    if (here - reserve_.start >= reserve_.bytes) return run(call);
  }
  void* const stack = CanLeaveThreadsStack() ? TakeStack() : nullptr;
  if (stack == nullptr) return run(call);  // The rest of this stack may still be enough.
  const Reserve outer = std::exchange(
      reserve_, {.start = reinterpret_cast<std::uintptr_t>(stack), .bytes = kMaxReserveBytes});
  PyObject* const result = RunOn(stack, run, call);
  reserve_ = outer;
  GiveBack(stack);
  return result;
}

}  // namespace tensortap
