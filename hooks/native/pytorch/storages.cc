#include "hooks/native/pytorch/storages.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <stdexcept>

namespace tensortap {
namespace {

// Other threads change these fields without holding the GIL.
template <typename Value>
std::atomic_ref<Value> FieldAt(std::uintptr_t object, std::size_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return std::atomic_ref(*reinterpret_cast<Value*>(object + offset));
}

std::uintptr_t AddressAt(std::uintptr_t object, std::size_t offset) {
  return FieldAt<std::uintptr_t>(object, offset).load(std::memory_order_relaxed);
}

}  // namespace

TorchStorages::TorchStorages(TensorReader& reader, PyObject* callbacks)
    : reader_(reader),
      tensor_type_(Attribute(callbacks, "tensor_type")),
      unwrap_(Attribute(callbacks, "unwrap_tensor")),
      is_expired_(Attribute(Attribute(callbacks, "storage_type"), "_expired")),
      release_(Attribute(Attribute(callbacks, "storage_type"), "_free_weak_ref")) {
  const PyRef found = Attribute(callbacks, "tensor_offsets");
  if (found.is_none()) return;
  const auto field = [&](const char* name) {
    return static_cast<std::size_t>(ToInteger(Attribute(found, name)));
  };
  offsets_ = {.implementation = field("implementation"),
              .storage = field("storage"),
              .counter = field("counter"),
              .version = field("version"),
              .weak_count = field("weak_count"),
              .weak_unit = field("weak_unit")};
}

PyRef TorchStorages::Unwrap(PyObject* tensor) {
  PyRef plain = Call(unwrap_, tensor);
  return plain.is_none() ? PyRef() : plain;
}

// A write through a wrapper, such as a DTensor, raises only the wrapper's version.
TensorIdentity TorchStorages::Identify(PyObject* tensor, PyObject* plain) {
  auto* const type = reinterpret_cast<PyTypeObject*>(tensor_type_.get());
  if (offsets_.implementation == 0 || PyObject_TypeCheck(tensor, type) == 0 ||
      PyObject_TypeCheck(plain, type) == 0) {
    return {};
  }
  const auto implementation = [&](PyObject* object) {
    return AddressAt(reinterpret_cast<std::uintptr_t>(object), offsets_.implementation);
  };
  TensorIdentity identity{.storage = AddressAt(implementation(plain), offsets_.storage),
                          .object = implementation(tensor)};
  identity.counter = AddressAt(identity.object, offsets_.counter);
  if (identity.counter != 0) {
    identity.version =
        FieldAt<std::uint32_t>(identity.counter, offsets_.version).load(std::memory_order_relaxed);
  }
  return identity;
}

bool TorchStorages::FindRegion(PyObject* plain, const TensorFacts* facts, Region& region) {
  TensorFacts read;
  if (facts == nullptr) {
    if (!reader_.ReadPlain(plain, read)) return false;
    facts = &read;
  }
  const tt_tensor& view = facts->view;
  if (std::ranges::count(std::span(view.shape, view.rank), 0) != 0) return false;
  region = Region::Of(facts->on_device ? facts->cuda_data : view.data, view, !facts->on_device);
  return true;
}

// This does what the storage's method `_weak_ref` does.
PyRef TorchStorages::Refer(std::uintptr_t storage) {
  if (offsets_.implementation == 0) {
    throw std::runtime_error("this version of torch hides which memory a tensor lies in");
  }
  PyRef reference = PyRef::Checked(PyLong_FromSize_t(storage));
  FieldAt<std::uint64_t>(storage, offsets_.weak_count).fetch_add(offsets_.weak_unit);
  return reference;
}

}  // namespace tensortap
