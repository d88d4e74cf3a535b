// Keeps our interception from making a deep recursion overflow the C stack.
//
// Each intercepted call takes more of the C stack than it would without us. On CPython 3.11, every
// Python call also takes some while APIs are recorded, though it normally takes none. So once a
// thread has used half of its stack, further calls run on extra stacks, which are mapped as needed.
//
// Threading: the caller must hold the GIL.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>

namespace tensortap {

class StackExtender {
 public:
  // Runs `call`, which must not throw, and returns its result.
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
  // The reserve is the far end of the current stack. A call that would begin there is moved to an
  // extra stack.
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
