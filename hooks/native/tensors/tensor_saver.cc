#include "hooks/native/tensors/tensor_saver.h"

#include <utility>

namespace tensortap {

TensorSaver::TensorSaver(tt_session* session, TensorReader& reader, PyObject* callbacks)
    : session_(session),
      reader_(reader),
      copy_(Attribute(callbacks, "copy_tensor")),
      to_host_(Attribute(callbacks, "to_host")) {}

PyRef TensorSaver::Fetch(PyObject* tensor, TensorFacts& facts) const {
  PyRef on_host = Call(to_host_, tensor);
  if (!reader_.ReadPlain(on_host, facts) || facts.on_device) {
    PyErr_SetString(PyExc_ValueError, "a tensor could not be read after being copied to the host");
    throw PythonError();
  }
  return on_host;
}

void TensorSaver::CopyDeferred(DeferredSaves& deferred) const {
  // The loop uses an index, because copying lets other threads run and change the vector.
  for (std::size_t index = 0; index < deferred.saves.size(); ++index) {
    if (std::exchange(deferred.saves[index].is_copy, true)) continue;
    PyRef copy = Copy(deferred.saves[index].tensor);
    if (index < deferred.saves.size()) deferred.saves[index].tensor = std::move(copy);
  }
}

void TensorSaver::SendIfNonFinite(DeferredSaves& deferred) const {
  if (!deferred.record_is_whole || (!deferred.non_finite && deferred.awaited_results > 0)) {
    CopyDeferred(deferred);
  } else if (deferred.non_finite) {
    for (const DeferredSaves::Save& save : std::exchange(deferred.saves, {})) {
      TensorFacts facts;
      const PyRef on_host = Fetch(save.tensor, facts);
      tt_send_payload(session_, save.payload, &facts.view);
    }
  }
}

}  // namespace tensortap
