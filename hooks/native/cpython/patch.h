// Intercepts calls to a Python callable without replacing it.
//
// A wrapper is another object, and much code cares about identity: Dynamo's guards and tables,
// TorchScript, pickle, `__torch_function__`, `activation is F.relu`. So a patch swaps the C pointer
// through which the interpreter enters the callable. Nothing that Python code can see changes, no
// frame is added, and a disarmed patch costs nothing.
//
// Ownership: patches and their handlers are never freed, as a call may be running on any thread.
#pragma once

#include <Python.h>

#include <functional>
#include <utility>

#include "hooks/native/cpython/arguments.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/cpython/recursion_allowance.h"
#include "hooks/native/cpython/stack_extender.h"

namespace tensortap {

// Holds an intercepted call's arguments, and the means to make the original call.
class Invocation {
 public:
  template <typename Original>
  Invocation(const Arguments& arguments, const Original& original)
      : arguments_(arguments), original_(&original), run_([](const void* erased) -> PyObject* {
          return (*static_cast<const Original*>(erased))();
        }) {}

  [[nodiscard]] const Arguments& arguments() const { return arguments_; }

  // Makes the original call. Returns a new reference, or null with the call's error set.
  [[nodiscard]] PyObject* Proceed() const {
    const RecursionAllowance users_own(-RecursionAllowance::kForHooks,
                                       -RecursionAllowance::kForHooks);
    return Run();
  }

 private:
  friend class Patch;

  [[nodiscard]] PyObject* Run() const {
    return RunPython([this] { return run_(original_); });
  }

  Arguments arguments_;
  const void* original_;
  PyObject* (*run_)(const void*);
};

class Patch {
 public:
  // A handler returns what Invocation::Proceed returned, and must not throw.
  using Handler = std::function<PyObject*(const Invocation&)>;

  // Returns the only patch of a Python function, a built-in function, or a C class's method,
  // property, `__getitem__` or `__setitem__`. Raises TypeError for any other object.
  static Patch& Of(PyObject* callable);
  // Returns the only patch of `object[key] = value` for this class and its subclasses.
  static Patch& OfItemAssignment(PyTypeObject* type);

  // CPython 3.11 runs a call from Python to Python inline, bypassing the pointer that a patch
  // swaps, unless a frame evaluator is installed. This function installs an evaluator that only
  // extends the C stack, which those calls then use.
  static void InterceptInlinedCalls(bool intercept);

  Patch() = default;
  Patch(const Patch&) = delete;
  Patch& operator=(const Patch&) = delete;
  virtual ~Patch() = default;

  // The handler must be set before the patch is armed.
  void set_handler(Handler handler) { handler_ = new Handler(std::move(handler)); }

  void SetArmed(bool armed) { Change(armed_, armed); }

  // An observer runs around the handler whether or not the patch is armed, and may arm the patch
  // during its call. A null observer removes the current one.
  void SetObserver(Handler observer) {
    Change<const Handler*>(observer_, observer ? new Handler(std::move(observer)) : nullptr);
  }

  // An inner observer runs between the observer, which may set it during its call, and the handler.
  // The caller must never free it.
  void SetInnerObserver(const Handler* observer) { Change(inner_observer_, observer); }

 protected:
  // A bound method that was made while the patch was armed still calls this after disarming.
  [[nodiscard]] PyObject* Handle(const Invocation& invocation) const {
    const auto handle = [&] {
      return armed_ ? CallHandler(*handler_, invocation) : invocation.Run();
    };
    const auto inner = [&] {
      return inner_observer_ == nullptr
                 ? handle()
                 : CallHandler(*inner_observer_, {invocation.arguments(), handle});
    };
    return StackExtender::Run([&] {
      return observer_ == nullptr ? inner()
                                  : CallHandler(*observer_, {invocation.arguments(), inner});
    });
  }

 private:
  static PyObject* CallHandler(const Handler& handler, const Invocation& invocation) {
    const RecursionAllowance ours(RecursionAllowance::kForHooks, RecursionAllowance::kForHooks);
    return handler(invocation);
  }

  virtual void Swap(bool armed) = 0;

  [[nodiscard]] bool IsDiverted() const {
    return armed_ || observer_ != nullptr || inner_observer_ != nullptr;
  }

  template <typename Value>
  void Change(Value& member, Value value) {
    const bool was_diverted = IsDiverted();
    member = value;
    if (was_diverted != IsDiverted()) Swap(!was_diverted);
  }

  const Handler* handler_ = nullptr;
  const Handler* observer_ = nullptr;
  const Handler* inner_observer_ = nullptr;
  bool armed_ = false;
};

}  // namespace tensortap
