#include "hooks/native/calls/checks.h"

#include "hooks/native/cpython/copied_arguments.h"

namespace tensortap {

void SendCheckRow(HookContext& context, PyObject* row) {
  Description description = context.NewDescription(0);
  context.Internally([&] { context.walker().AddLiteral(description, row); });
  tt_send_check_row(context.session(), description.values.get());
  context.Internally([&] { context.RecordSent(); });
}

PyRef CallUnrecorded(HookContext& context, PyObject* function, PyObject* arguments) {
  PyRef result = PyRef::Share(Py_None);
  context.Internally([&] {
    result = PyRef::Checked(RunPython([&] { return PyObject_CallObject(function, arguments); }));
  });
  return result;
}

PyRef MeasureNow(HookContext& context, PyObject* tensor) {
  TensorFacts facts;
  tt_statistics statistics{};
  if (!context.reader().ReadPlain(tensor, facts) || facts.on_device ||
      !tt_compute_statistics(&facts.view, &statistics)) {
    return PyRef::Share(Py_None);
  }
  return PyRef::Checked(
      PyBytes_FromStringAndSize(reinterpret_cast<const char*>(&statistics), sizeof statistics));
}

PyRef BeginRerun(PyObject* begin, std::string_view name, const tt_call& call, PyObject* callable,
                 const Arguments& arguments) {
  const auto [positional, keywords] = CopyOf(arguments);
  const PyRef text =
      PyRef::Checked(PyUnicode_DecodeFSDefaultAndSize(name.data(), std::ssize(name)));
  PyObject* const is_recompute = (call.flags & TT_CALL_IS_RECOMPUTE) != 0 ? Py_True : Py_False;
  const PyRef rerun =
      Call(begin, text, FromInteger(call.index), is_recompute, callable, positional, keywords);
  return rerun.is_none() ? PyRef() : rerun;
}

}  // namespace tensortap
