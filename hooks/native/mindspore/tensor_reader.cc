#include "hooks/native/mindspore/tensor_reader.h"

#include <algorithm>
#include <span>

#include "hooks/native/cpython/job_error.h"

namespace tensortap {
namespace {

// These accessors can't fail on a valid tensor, so any error comes from the operator that computes
// the tensor, and belongs to the job.
PyRef Awaited(const Accessor& accessor, PyObject* tensor) {
  try {
    return accessor(tensor);
  } catch (const PythonError&) {
    PyObject* type = nullptr;
    PyObject* value = nullptr;
    PyObject* traceback = nullptr;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    KeepJobError(value);
    PyErr_Restore(type, value, traceback);
    throw;
  }
}

}  // namespace

MindSporeTensorReader::MindSporeTensorReader(tt_session* session, PyObject* callbacks)
    : TensorReader(callbacks),
      dtypes_(session, callbacks),
      type_name_(tt_define_name(session, TT_NAME_TEXT, "mindspore.Tensor")),
      dtype_(tensor_type(), "dtype"),
      shape_(tensor_type(), "shape"),
      device_(tensor_type(), "device"),
      initializer_(tensor_type(), "init"),
      data_ptr_(tensor_type(), "_data_ptr"),
      stride_(tensor_type(), "stride"),
      storage_offset_(tensor_type(), "storage_offset"),
      untyped_storage_(tensor_type(), "untyped_storage"),
      nbytes_(Interned("nbytes")) {}

bool MindSporeTensorReader::ReadOrThrow(PyObject* tensor, TensorFacts& facts) {
  const DtypeTable::Dtype dtype = dtypes_.Find(Awaited(dtype_, tensor));
  facts.labels = {.type_name = type_name_, .dtype_name = dtype.name, .flags = 0, .payload = 0};
  tt_tensor& view = facts.view;
  view = {};
  view.element_type = dtype.element_type;
  view.shape = facts.shape.data();
  view.strides = facts.strides.data();
  view.rank = ReadIntegers(PyRef::Checked(PySequence_Tuple(shape_(tensor))), facts.shape);
  if (dtype.element_type == TT_UNKNOWN || view.rank > TT_MAX_RANK ||
      !initializer_(tensor).is_none())
    return false;

  const std::span<const std::int64_t> shape(view.shape, view.rank);
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) return false;
  facts.on_device = PyUnicode_CompareWithASCIIString(Awaited(device_, tensor), "CPU") != 0;
  if (!facts.on_device && std::ranges::count(shape, 0) == 0) return ReadMemory(tensor, facts);
  std::fill_n(facts.strides.begin(), view.rank, 0);
  return true;
}

bool MindSporeTensorReader::ReadMemory(PyObject* tensor, TensorFacts& facts) const {
  tt_tensor& view = facts.view;
  view.data = PyLong_AsVoidPtr(data_ptr_(tensor));
  const PyRef strides = PyRef::Checked(PySequence_Tuple(stride_(tensor)));
  if (view.data == nullptr || ReadIntegers(strides, facts.strides) != view.rank) return false;

  return FitsStorage(view, ToInteger(storage_offset_(tensor)),
                     ToInteger(CallMethod(untyped_storage_(tensor), nbytes_)));
}

}  // namespace tensortap
