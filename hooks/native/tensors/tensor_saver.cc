#include "hooks/native/tensors/tensor_saver.h"

#include <utility>

namespace tensortap {

TensorSaver::TensorSaver(tt_session* session, TensorReader& reader, PyObject* support)
    : session_(session),
      reader_(reader),
      copy_(Attribute(support, "copy_tensor")),
      to_host_(Attribute(support, "to_host")) {}

PyRef TensorSaver::Fetch(PyObject* tensor, TensorFacts& facts) const {
  PyRef on_host = Call(to_host_, tensor);
  if (!reader_.ReadPlain(on_host, facts) || facts.on_device) {
    PyErr_SetString(PyExc_ValueError, "a tensor could not be read after being copied to the host");
    throw PythonError();
  }
  return on_host;
}

void TensorSaver::Preserve(Evidence& evidence) const {
  // The loop uses an index, because copying lets other threads run and change the vector.
  for (std::size_t index = 0; index < evidence.exhibits.size(); ++index) {
    if (std::exchange(evidence.exhibits[index].is_copy, true)) continue;
    PyRef copy = Copy(evidence.exhibits[index].tensor);
    if (index < evidence.exhibits.size()) evidence.exhibits[index].tensor = std::move(copy);
  }
}

void TensorSaver::Review(Evidence& evidence) const {
  if (!evidence.record_is_whole || (!evidence.non_finite && evidence.awaited_results > 0)) {
    Preserve(evidence);
  } else if (evidence.non_finite) {
    for (const Evidence::Exhibit& exhibit : std::exchange(evidence.exhibits, {})) {
      TensorFacts facts;
      const PyRef on_host = Fetch(exhibit.tensor, facts);
      tt_send_payload(session_, exhibit.payload, &facts.view);
    }
  }
}

}  // namespace tensortap
