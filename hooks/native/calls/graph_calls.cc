#include "hooks/native/calls/graph_calls.h"

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/description.h"

namespace tensortap {
namespace {

std::uint32_t Define(tt_session* session, tt_name_kind kind, PyObject* text) {
  return text == Py_None ? 0 : tt_define_name(session, kind, ToText(text).c_str());
}

std::uint32_t Number(PyObject* number) { return static_cast<std::uint32_t>(ToInteger(number)); }

// Keeps the elements of a row-major array readable for as long as this object lives.
class HostArray {
 public:
  HostArray(PyObject* array, tt_element_type type) {
    if (PyObject_GetBuffer(array, &buffer_, PyBUF_C_CONTIGUOUS) != 0) throw PythonError();
    const auto rank = static_cast<std::size_t>(buffer_.ndim);
    shape_.assign(buffer_.shape, buffer_.shape + rank);
    strides_.assign(rank, 1);
    for (std::size_t axis = rank; axis > 1; --axis) {
      strides_[axis - 2] = strides_[axis - 1] * shape_[axis - 1];
    }
    const bool is_readable = tt_element_size(type) == static_cast<std::size_t>(buffer_.itemsize);
    view_ = {.data = is_readable ? buffer_.buf : nullptr,
             .element_type = is_readable ? type : TT_UNKNOWN,
             .rank = buffer_.ndim,
             .shape = shape_.data(),
             .strides = strides_.data(),
             .origin = nullptr};
  }
  HostArray(const HostArray&) = delete;
  HostArray& operator=(const HostArray&) = delete;
  ~HostArray() { PyBuffer_Release(&buffer_); }

  [[nodiscard]] const tt_tensor& view() const { return view_; }

  std::uint64_t payload = 0;

 private:
  Py_buffer buffer_{};
  std::vector<std::int64_t> shape_;
  std::vector<std::int64_t> strides_;
  tt_tensor view_{};
};

class GraphCallSender {
 public:
  explicit GraphCallSender(HookContext& context) : context_(context), session_(context.session()) {}

  void Send(PyObject* source) {
    const auto field = [source](const char* name) { return Attribute(source, name); };
    call_.name = Define(session_, TT_NAME_MODULE, field("name"));
    call_.index = Number(field("index"));
    call_.parent_name = Define(session_, TT_NAME_MODULE, field("parent_name"));
    call_.parent_index = Number(field("parent_index"));
    call_.is_backward = field("is_backward").get() == Py_True;
    if (field("is_repeat").get() == Py_True) call_.flags = TT_CALL_IS_REPEAT;
    if (const PyRef frame = field("frame"); !frame.is_none()) call_.stack = DefineStack(frame);

    tt_call_begin(session_, &call_);
    Description values = context_.NewDescription(0);
    AddSection(values, call_.is_backward ? TT_SECTION_INPUT : TT_SECTION_INPUT_ARGS,
               field("inputs"));
    if (!call_.is_backward) AddSection(values, TT_SECTION_INPUT_KWARGS, field("keywords"));
    bool has_non_finite = tt_values_has_non_finite(values.values.get());
    context_.SendEnter(call_, values);

    tt_call_end(session_, &call_);
    AddSection(values, TT_SECTION_OUTPUT, field("outputs"));
    has_non_finite |= tt_values_has_non_finite(values.values.get());
    if (has_non_finite || tt_get_setting(session_, TT_SETTING_TASK) != TT_TASK_OVERFLOW_CHECK) {
      for (const HostArray& array : arrays_) {
        if (array.payload != 0) tt_send_payload(session_, array.payload, &array.view());
      }
    }
    context_.SendExit(call_, values);
  }

 private:
  std::uint32_t DefineStack(PyObject* frame) {
    const char* file = nullptr;
    unsigned int line = 0;
    const char* function = nullptr;
    const char* text = nullptr;
    if (PyArg_ParseTuple(frame, "yIss", &file, &line, &function, &text) == 0) throw PythonError();
    return tt_define_stack(session_, tt_define_frame(session_, file, line, function, text), 0);
  }

  void AddSection(Description& into, tt_section section, PyObject* value) {
    if (HookContext::BeginSection(into, call_, section)) Add(into, value);
  }

  // NOLINTNEXTLINE(misc-no-recursion): the graph's compiler has walked the same depth.
  void Add(Description& into, PyObject* value) {
    tt_values* const values = into.values.get();
    if (PyList_Check(value) != 0) {
      tt_begin_list(values);
      const PyRef items = PyRef::Checked(PyList_AsTuple(value));
      for (PyObject* item : ItemsOf(items)) Add(into, item);
      tt_end(values);
    } else if (PyDict_Check(value) != 0) {
      tt_begin_object(values);
      PyObject* key = nullptr;
      PyObject* item = nullptr;
      for (Py_ssize_t position = 0; PyDict_Next(value, &position, &key, &item) != 0;) {
        const std::string text = ToText(key);
        tt_add_text(values, text.data(), text.size());
        Add(into, item);
      }
      tt_end(values);
    } else if (PyTuple_Check(value) != 0) {
      AddTensor(values, value);
    } else {
      context_.walker().Add(into, value);
    }
  }

  void AddTensor(tt_values* values, PyObject* tensor) {
    PyObject* type_name = nullptr;
    PyObject* dtype_name = nullptr;
    int element_type = 0;
    PyObject* source = nullptr;
    if (PyArg_ParseTuple(tensor, "UUiO", &type_name, &dtype_name, &element_type, &source) == 0) {
      throw PythonError();
    }
    HostArray& array = arrays_.emplace_back(source, static_cast<tt_element_type>(element_type));
    if ((call_.wanted & TT_WANTS_PAYLOADS) != 0 && array.view().data != nullptr) {
      array.payload = tt_new_payload(session_);
    }
    const tt_tensor_labels labels{.type_name = Define(session_, TT_NAME_TEXT, type_name),
                                  .dtype_name = Define(session_, TT_NAME_TEXT, dtype_name),
                                  .flags = 0,
                                  .payload = array.payload};
    tt_add_tensor(values, &array.view(), &labels);
  }

  HookContext& context_;
  tt_session* session_;
  tt_call call_{};
  std::deque<HostArray> arrays_;
};

}  // namespace

void SendGraphCall(HookContext& context, PyObject* call) {
  if (context.recording()) context.Internally([&] { GraphCallSender(context).Send(call); });
}

}  // namespace tensortap
