#include <Python.h>

#include <memory>

#include "hooks/native/bindings/bindings.h"
#include "hooks/native/bindings/process_bindings.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/mindspore/autograd.h"
#include "hooks/native/mindspore/storages.h"
#include "hooks/native/mindspore/tensor_reader.h"
#include "hooks/native/pytorch/autograd.h"
#include "hooks/native/pytorch/storages.h"
#include "hooks/native/pytorch/tensor_reader.h"

namespace tensortap {
namespace {

template <typename Reader, typename Memory, typename Watcher>
Framework FrameworkOf() {
  return {.make_reader =
              [](tt_session* session, PyObject* callbacks) {
                return std::make_unique<Reader>(session, callbacks);
              },
          .make_storages =
              [](TensorReader& reader, PyObject* callbacks) {
                return std::make_unique<Memory>(reader, callbacks);
              },
          .make_autograd =
              [](HookContext& context, PyObject* callbacks) {
                return std::make_unique<Watcher>(context, callbacks);
              }};
}

PyObject* CreateModule() {
  PyRef module = PyRef::Adopt(CreateNativeModule(
      {{"pytorch", FrameworkOf<TorchTensorReader, TorchStorages, TorchAutograd>()},
       {"mindspore", FrameworkOf<MindSporeTensorReader, MindSporeStorages, MindSporeAutograd>()}}));
  if (module == nullptr || PyModule_AddFunctions(module, ProcessFunctions()) != 0) return nullptr;
  return module.Release();
}

}  // namespace
}  // namespace tensortap

// NOLINTNEXTLINE(misc-use-internal-linkage): CPython looks it up.
PyMODINIT_FUNC PyInit__native() { return tensortap::CreateModule(); }
