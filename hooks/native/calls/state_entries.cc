#include "hooks/native/calls/state_entries.h"

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "hooks/native/tensors/host_measurer.h"

namespace tensortap {
namespace {

using Content = TensorDescriber::Content;

// A batch keeps its tensors alive, and some of them may be copies that were made for it.
constexpr std::int64_t kMaxBatchBytes = std::int64_t{256} << 20;

Content ContentOf(bool is_weight) { return is_weight ? Content::kWeight : Content::kMeaningful; }

PyRef Describe(HookContext& context, PyObject* value, Content content,
               const HostMeasurement* measured) {
  Description description = context.NewDescription(0);
  description.is_state = true;
  description.measured = measured;
  context.Internally([&] { context.walker().Add(description, value, content); });
  description.measured = nullptr;
  return ToCapsule(std::move(description));
}

// Holds tensors in host memory until they are measured, each with its place in a list.
struct Batch {
  std::vector<HostMeasurer::StateTensor> tensors;
  std::vector<Py_ssize_t> places;
  std::int64_t bytes = 0;

  void DescribeInto(HookContext& context, PyObject* list) const {
    std::vector<HostMeasurement> results;
    context.Internally([&] { results = context.host().MeasureTogether(tensors); });
    for (std::size_t index = 0; index < tensors.size(); ++index) {
      const bool is_measured = !results.empty() && results[index].is_valid;
      PyRef described =
          Describe(context, tensors[index].tensor, ContentOf(tensors[index].is_weight),
                   is_measured ? &results[index] : nullptr);
      if (PyList_SetItem(list, places[index], described.Release()) != 0) throw PythonError();
    }
  }
};

}  // namespace

PyRef DescribeState(HookContext& context, PyObject* value, Content content) {
  return Describe(context, value, content, nullptr);
}

PyRef DescribeStates(HookContext& context, PyObject* pairs) {
  PyRef list = PyRef::Checked(PyList_New(0));
  const PyRef iterator = PyRef::Checked(PyObject_GetIter(pairs));
  Batch batch;
  while (const PyRef pair = PyRef::Adopt(PyIter_Next(iterator))) {
    PyObject* const value = ItemsOf(pair)[0];
    const bool is_weight = ItemsOf(pair)[1] == Py_True;
    std::int64_t bytes = 0;
    context.Internally([&] {
      if (context.walker().IsPlainTensor(value)) bytes = context.host().BytesOnHost(value);
    });
    PyRef described = PyRef::Share(Py_None);
    if (bytes == 0) {
      described = DescribeState(context, value, ContentOf(is_weight));
    } else {
      batch.tensors.push_back({.tensor = PyRef::Share(value), .is_weight = is_weight});
      batch.places.push_back(PyList_GET_SIZE(list.get()));
      batch.bytes += bytes;
    }
    if (PyList_Append(list, described) != 0) throw PythonError();
    if (batch.bytes >= kMaxBatchBytes) std::exchange(batch, {}).DescribeInto(context, list);
  }
  if (PyErr_Occurred() != nullptr) throw PythonError();
  batch.DescribeInto(context, list);
  return list;
}

void SendState(HookContext& context, StackTable& stacks, const std::string& name,
               PyObject* members) {
  Description description = context.NewDescription(0);
  description.is_state = true;
  std::uint32_t stack = 0;
  context.Internally([&] { stack = stacks.Capture().stack_id; });
  context.Internally([&] { context.walker().AddLiteral(description, members); });
  tt_send_state(context.session(), tt_define_name(context.session(), TT_NAME_TEXT, name.c_str()),
                stack, description.values.get());
  context.Internally([&] { context.RecordSent(); });
}

}  // namespace tensortap
