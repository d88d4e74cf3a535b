// Provides owning references to Python objects, and calls that throw when Python raises.
//
// Threading: like everything in hooks/native, this needs the GIL.
#pragma once

#include <Python.h>
#include <unistd.h>

#include <cstdint>
#include <exception>
#include <span>
#include <string>
#include <utility>

namespace tensortap {

// This is thrown with Python's error indicator set, and must never reach the interpreter.
struct PythonError {};

class PyRef {
 public:
  PyRef() = default;
  PyRef(const PyRef& other) : object_(Py_XNewRef(other.object_)) {}
  PyRef(PyRef&& other) noexcept : object_(other.Release()) {}
  PyRef& operator=(PyRef other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~PyRef() { Py_XDECREF(object_); }

  // Takes over a new reference. Null is allowed.
  static PyRef Adopt(PyObject* object) {
    PyRef ref;
    ref.object_ = object;
    return ref;
  }
  static PyRef Share(PyObject* object) { return Adopt(Py_XNewRef(object)); }
  // Takes over the result of a C API call, and throws if that failed.
  static PyRef Checked(PyObject* object) {
    if (object == nullptr) throw PythonError();
    return Adopt(object);
  }

  [[nodiscard]] PyObject* get() const { return object_; }
  // The conversion lends the reference to the C API.
  // NOLINTNEXTLINE(google-explicit-constructor,*-explicit-conversions)
  operator PyObject*() const { return object_; }
  [[nodiscard]] bool is_none() const { return object_ == Py_None; }
  PyObject* Release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_ = nullptr;
};

// Returns the current Python exception, and clears the error indicator.
inline PyRef TakeError() {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return PyRef::Adopt(value);
}

// Runs Python code. At shutdown CPython ends a daemon thread by unwinding it without the GIL, where
// our destructors must not run, so such a thread is parked here instead.
template <typename Action>
PyObject* RunPython(Action action) {
  struct ParkIfUnwound {
    bool returned = false;
    ~ParkIfUnwound() {
      while (!returned) pause();
    }
  } guard;
  PyObject* const result = action();
  guard.returned = true;
  return result;
}

// Lets other threads run while this one waits for the daemon or a device.
template <typename Wait>
void WithoutGil(Wait wait) {
  PyThreadState* const thread = PyEval_SaveThread();
  std::exception_ptr error;
  try {
    wait();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  RunPython([&] {
    PyEval_RestoreThread(thread);
    return nullptr;
  });
  if (error) std::rethrow_exception(error);
}

template <typename... Objects>
PyRef Call(PyObject* function, const Objects&... objects) {
  PyObject* arguments[] = {nullptr, static_cast<PyObject*>(objects)...};
  return PyRef::Checked(RunPython([&] {
    return PyObject_Vectorcall(function, arguments + 1,
                               sizeof...(objects) | PY_VECTORCALL_ARGUMENTS_OFFSET, nullptr);
  }));
}

template <typename... Objects>
PyRef CallMethod(PyObject* self, PyObject* name, const Objects&... objects) {
  PyObject* arguments[] = {self, static_cast<PyObject*>(objects)...};
  return PyRef::Checked(RunPython(
      [&] { return PyObject_VectorcallMethod(name, arguments, 1 + sizeof...(objects), nullptr); }));
}

inline PyRef Attribute(PyObject* object, const char* name) {
  return PyRef::Checked(PyObject_GetAttrString(object, name));
}

inline PyRef Attribute(PyObject* object, PyObject* name) {
  return PyRef::Checked(PyObject_GetAttr(object, name));
}

// Returns whether `weak_reference`, which may be null, points to `object`.
inline bool Refers(PyObject* weak_reference, PyObject* object) {
  return weak_reference != nullptr &&
         reinterpret_cast<PyWeakReference*>(weak_reference)->wr_object == object;
}

inline PyRef Interned(const char* text) { return PyRef::Checked(PyUnicode_InternFromString(text)); }

inline PyRef FromInteger(std::int64_t value) { return PyRef::Checked(PyLong_FromLongLong(value)); }

inline std::int64_t ToInteger(PyObject* object) {
  const std::int64_t value = PyLong_AsLongLong(object);
  if (value == -1 && PyErr_Occurred() != nullptr) throw PythonError();
  return value;
}

// Returns a str as UTF-8, with lone surrogates passed through.
inline std::string ToText(PyObject* object) {
  const PyRef bytes = PyRef::Checked(PyUnicode_AsEncodedString(object, "utf-8", "surrogatepass"));
  return {PyBytes_AS_STRING(bytes.get()), static_cast<std::size_t>(PyBytes_GET_SIZE(bytes.get()))};
}

// Returns the items of `tuple` as borrowed references.
inline std::span<PyObject* const> ItemsOf(PyObject* tuple) {
  if (PyTuple_Check(tuple) == 0) {
    PyErr_SetString(PyExc_TypeError, "expected a tuple");
    throw PythonError();
  }
  return {reinterpret_cast<PyTupleObject*>(tuple)->ob_item,
          static_cast<std::size_t>(PyTuple_GET_SIZE(tuple))};
}

// Fills `numbers` from a tuple as far as there is room, and returns the tuple's length.
inline int ReadIntegers(PyObject* tuple, std::span<std::int64_t> numbers) {
  const auto items = ItemsOf(tuple);
  for (std::size_t index = 0; index < items.size() && index < numbers.size(); ++index) {
    numbers[index] = ToInteger(items[index]);
  }
  return static_cast<int>(items.size());
}

inline PyRef TupleOf(std::span<const std::int64_t> numbers) {
  PyRef tuple = PyRef::Checked(PyTuple_New(std::ssize(numbers)));
  for (Py_ssize_t index = 0; index < std::ssize(numbers); ++index) {
    PyTuple_SET_ITEM(tuple.get(), index, FromInteger(numbers[index]).Release());
  }
  return tuple;
}

// Calls `visit(key, value)` for each entry, safely even if that changes the dict.
template <typename Visit>
void ForEachEntry(PyObject* dict, Visit visit) {
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value) != 0;) {
    visit(PyRef::Share(key).get(), PyRef::Share(value).get());
  }
}

// Calls `visit(item)` for each item of a list or tuple, safely even if that changes the list.
template <typename Visit>
void ForEachItem(PyObject* sequence, Visit visit) {
  for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(sequence); ++index) {
    visit(PyRef::Share(PySequence_Fast_GET_ITEM(sequence, index)).get());
  }
}

}  // namespace tensortap
