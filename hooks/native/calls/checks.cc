#include "hooks/native/calls/checks.h"

namespace tensortap {

void SendCheckRow(Reporter& reporter, PyObject* row) {
  Description description = reporter.NewDescription(0);
  reporter.Internally([&] { reporter.walker().AddLiteral(description, row); });
  tt_send_check_row(reporter.session(), description.values.get());
  reporter.Internally([&] { reporter.RecordSent(); });
}

PyRef CallAside(Reporter& reporter, PyObject* function, PyObject* arguments) {
  PyRef result = PyRef::Share(Py_None);
  reporter.Internally([&] {
    result = PyRef::Checked(RunPython([&] { return PyObject_CallObject(function, arguments); }));
  });
  return result;
}

PyRef MeasureNow(Reporter& reporter, PyObject* tensor) {
  TensorFacts facts;
  tt_statistics statistics{};
  if (!reporter.reader().ReadPlain(tensor, facts) || facts.on_device ||
      !tt_compute_statistics(&facts.view, &statistics)) {
    return PyRef::Share(Py_None);
  }
  return PyRef::Checked(
      PyBytes_FromStringAndSize(reinterpret_cast<const char*>(&statistics), sizeof statistics));
}

PyRef BeginTrial(PyObject* begin, std::string_view name, const tt_call& call, PyObject* callable,
                 const Arguments& arguments) {
  const PyRef positional = PyRef::Checked(PyList_New(0));
  arguments.ForEachPositional([&](PyObject* value) {
    if (PyList_Append(positional, value) != 0) throw PythonError();
  });
  const PyRef keywords = PyRef::Checked(PyDict_New());
  arguments.ForEachKeyword([&](PyObject* key, PyObject* value) {
    if (PyDict_SetItem(keywords, key, value) != 0) throw PythonError();
  });
  const PyRef text =
      PyRef::Checked(PyUnicode_DecodeFSDefaultAndSize(name.data(), std::ssize(name)));
  PyObject* const is_recompute = (call.flags & TT_CALL_IS_RECOMPUTE) != 0 ? Py_True : Py_False;
  const PyRef trial =
      Call(begin, text, FromInteger(call.index), is_recompute, callable, positional, keywords);
  return trial.is_none() ? PyRef() : trial;
}

}  // namespace tensortap
