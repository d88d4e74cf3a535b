#include <Python.h>

#include <memory>

#include "hooks/python/bindings.h"
#include "hooks/pytorch/autograd.h"
#include "hooks/pytorch/tensor_reader.h"

// NOLINTNEXTLINE(misc-use-internal-linkage): CPython looks it up.
PyMODINIT_FUNC PyInit__native() {
  const tensortap::Framework pytorch{
      .make_reader =
          [](tt_session* session, PyObject* support) {
            return std::make_unique<tensortap::TorchTensorReader>(session, support);
          },
      .make_autograd =
          [](tensortap::Reporter& reporter, PyObject* support) {
            return std::make_unique<tensortap::TorchAutograd>(reporter, support);
          }};
  return tensortap::CreateNativeModule({{"pytorch", pytorch}});
}
