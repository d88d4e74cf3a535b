// Moves the calling thread's recursion limits while it lives, so that our own calls don't count
// against the depth that Python allows the user's.
#pragma once

#include <Python.h>

namespace tensortap {

class RecursionAllowance {
 public:
  // This depth is enough for the Python code that a hook runs, which may import a module.
  static constexpr int kForHooks = 200;
  // Python 3.12 and 3.13 count this many C calls when a Python function is entered from C.
  static constexpr int kForEntryFromC = 2;

  // In Python 3.12 and 3.13, calls through C have a limit of their own. Later versions look at the
  // stack's size instead. Negative numbers lower the limits.
  RecursionAllowance(int python_calls, int c_calls)
      : thread_(PyThreadState_Get()), python_calls_(python_calls), c_calls_(c_calls) {
    Add(python_calls_, c_calls_);
  }
  RecursionAllowance(const RecursionAllowance&) = delete;
  RecursionAllowance& operator=(const RecursionAllowance&) = delete;
  ~RecursionAllowance() { Add(-python_calls_, -c_calls_); }

 private:
  void Add(int python_calls, [[maybe_unused]] int c_calls) {
#if PY_VERSION_HEX >= 0x030E0000
    thread_->py_recursion_remaining += python_calls;
#elif PY_VERSION_HEX >= 0x030C0000
    thread_->py_recursion_remaining += python_calls;
    thread_->c_recursion_remaining += c_calls;
#elif PY_VERSION_HEX >= 0x030B0000
    thread_->recursion_remaining += python_calls;
#else
    thread_->recursion_depth -= python_calls;
#endif
  }

  PyThreadState* thread_;
  int python_calls_;
  int c_calls_;
};

}  // namespace tensortap
