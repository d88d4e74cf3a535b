// Keeps a deep recursion from running out of C stack because of us.
//
// Each intercepted call takes more of the C stack than it would without us. On CPython 3.11 so does
// every Python call while APIs are recorded, where it would take none. So once a thread has used
// half of its stack, further calls run on extra stacks, which are mapped as they are needed.
//
// Threading: needs the GIL.
#ifndef TENSORTAP_HOOKS_NATIVE_CPYTHON_STACK_ROOM_H_
#define TENSORTAP_HOOKS_NATIVE_CPYTHON_STACK_ROOM_H_

#include <Python.h>

#include <cstddef>
#include <cstdint>

namespace tensortap {

class StackRoom {
 public:
  // Returns what `call` returns. It must not throw.
  template <typename Call>
  static PyObject* Run(const Call& call) {
    const auto here = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
    const Reserve reserve = reserve_;
    if (here - reserve.start >= reserve.bytes) [[likely]] {
      return call();
    }
    return RunFromReserve(
        [](const void* erased) -> PyObject* { return (*static_cast<const Call*>(erased))(); },
        &call);
  }

 private:
  // The far end of the stack that the thread is on, where none of these calls may begin.
  struct Reserve {
    std::uintptr_t start;
    std::size_t bytes;
  };
  static constexpr std::size_t kUnmeasured = SIZE_MAX;

  static Reserve MeasureThreadsStack();
  static PyObject* RunFromReserve(PyObject* (*run)(const void*), const void* call);

  static inline constinit thread_local Reserve reserve_{.start = 0, .bytes = kUnmeasured};
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_CPYTHON_STACK_ROOM_H_
