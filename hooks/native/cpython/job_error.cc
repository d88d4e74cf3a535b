#include "hooks/native/cpython/job_error.h"

#include <utility>

#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/cpython/thread_state.h"

namespace tensortap {
namespace {

constinit thread_local PyObject* kept_error = nullptr;
// Every intercepted call checks for a kept error, and this count is quicker to read than a
// thread-local variable. The GIL guards the count.
int threads_with_errors = 0;

}  // namespace

void KeepJobError(PyObject* error) {
  if (kept_error != nullptr) return;
  if (PyObject_SetAttrString(error, "_belongs_to_the_job", Py_True) != 0) PyErr_Clear();
  kept_error = Py_NewRef(error);
  ++threads_with_errors;
}

PyObject* OrJobError(PyObject* result) {
  if (threads_with_errors == 0 || kept_error == nullptr || ThisThread().internal) return result;
  const PyRef error = PyRef::Adopt(std::exchange(kept_error, nullptr));
  --threads_with_errors;
  Py_XDECREF(result);
  // If the call has raised too, that is the same error or a consequence of it.
  PyErr_Clear();
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error);
  return nullptr;
}

}  // namespace tensortap
