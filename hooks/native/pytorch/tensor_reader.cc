#include "hooks/native/pytorch/tensor_reader.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "hooks/native/pytorch/torch_library.h"

namespace tensortap {
namespace {

constexpr char kExchangeCapsule[] = "dlpack_exchange_api";

const DLPackExchangeAPI* ExchangeApiIn(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kExchangeCapsule) == 0) return nullptr;
  const auto* api =
      static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule, kExchangeCapsule));
  const bool usable = api->header.version.major == DLPACK_MAJOR_VERSION &&
                      api->dltensor_from_py_object_no_sync != nullptr;
  return usable ? api : nullptr;
}

// Packages replace torch.Tensor's attributes. For example, transfer_to_npu makes `is_cuda` true on
// an NPU. The base class is written in C, so no package can change its attributes.
PyRef TensorBase(PyObject* callbacks) { return Attribute(callbacks, "tensor_base"); }

bool IsComplex(tt_element_type type) {
  return type == TT_COMPLEX32 || type == TT_COMPLEX64 || type == TT_COMPLEX128;
}

}  // namespace

TorchTensorReader::TorchTensorReader(tt_session* session, PyObject* callbacks)
    : TensorReader(callbacks),
      dtypes_(session, callbacks),
      direct_(callbacks),
      exchange_capsule_(Attribute(callbacks, "exchange_api")),
      exchange_(ExchangeApiIn(exchange_capsule_)),
      type_name_(tt_define_name(session, TT_NAME_TEXT, "torch.Tensor")),
      dtype_(TensorBase(callbacks), "dtype"),
      is_cpu_(TensorBase(callbacks), "is_cpu"),
      is_cuda_(TensorBase(callbacks), "is_cuda"),
      get_device_(TensorBase(callbacks), "get_device"),
      is_neg_(TensorBase(callbacks), "is_neg"),
      is_conj_(TensorBase(callbacks), "is_conj"),
      requires_grad_(TensorBase(callbacks), "requires_grad"),
      shape_(TensorBase(callbacks), "shape"),
      stride_(TensorBase(callbacks), "stride"),
      data_ptr_(TensorBase(callbacks), "data_ptr"),
      storage_offset_(TensorBase(callbacks), "storage_offset"),
      untyped_storage_(TensorBase(callbacks), "untyped_storage"),
      storage_bytes_(Attribute(callbacks, "storage_type"), "nbytes"),
      current_backward_pass_(Attribute(callbacks, "current_backward_pass")),
      guard_type_(Attribute(callbacks, "isolation_guard")),
      enter_guard_(guard_type_, "__enter__"),
      exit_guard_(guard_type_, "__exit__") {
  FindInTorch("torch_parallel_for", parallel_for_);
  FindInTorch("torch_get_num_threads", count_threads_);
}

// Once GNU's OpenMP has started its thread pool, a forked child that uses the pool hangs. So we
// must not be the first to use it. A large gradient in a backward pass shows that torch has, and so
// does a large weight, since weights are measured at an optimizer's step.
tt_parallel_for TorchTensorReader::BorrowThreads(bool is_weight) {
  std::uint32_t threads = 0;
  if (count_threads_ == nullptr || count_threads_(&threads) != 0 || threads <= 1) return nullptr;
  if (thread_with_pool_ != std::this_thread::get_id()) {
    if (!is_weight && ToInteger(Call(current_backward_pass_)) < 0) return nullptr;
    thread_with_pool_ = std::this_thread::get_id();
  }
  return parallel_for_;
}

PyRef TorchTensorReader::BeginIsolation() {
  if (spare_guards_.empty()) spare_guards_.push_back(Call(guard_type_));
  PyRef guard = std::move(spare_guards_.back());
  spare_guards_.pop_back();
  enter_guard_(guard);
  return guard;
}

void TorchTensorReader::EndIsolation(PyRef token) {
  exit_guard_(token);  // The guard's __exit__ needs no arguments.
  spare_guards_.push_back(std::move(token));
}

std::optional<Geometry> TorchTensorReader::GeometryOf(PyObject* tensor) {
  TensorFacts facts;
  if (!ReadPlain(tensor, facts)) return std::nullopt;
  const tt_tensor& view = facts.view;
  return Geometry{.shape = {view.shape, view.shape + view.rank},
                  .strides = {view.strides, view.strides + view.rank},
                  .offset = ToInteger(storage_offset_(tensor))};
}

bool TorchTensorReader::ReadOrThrow(PyObject* tensor, TensorFacts& facts) {
  facts.labels = {
      .type_name = type_name_, .dtype_name = 0, .flags = TT_TENSOR_HAS_GRAD_FLAG, .payload = 0};
  if (requires_grad_.IsTrue(tensor)) facts.labels.flags |= TT_TENSOR_REQUIRES_GRAD;
  facts.on_device = !is_cpu_.IsTrue(tensor);
  const bool on_cuda = facts.on_device && is_cuda_.IsTrue(tensor);
  facts.cuda_device = on_cuda ? static_cast<int>(ToInteger(get_device_(tensor))) : -1;
  if (!direct_.Read(tensor, facts) &&
      !ReadThroughPython(tensor, !facts.on_device || on_cuda, facts)) {
    return false;
  }
  if (facts.on_device) facts.cuda_data = std::exchange(facts.view.data, nullptr);
  return true;
}

bool TorchTensorReader::ReadThroughPython(PyObject* tensor, bool exchangeable, TensorFacts& facts) {
  const DtypeTable::Dtype dtype = dtypes_.Find(dtype_(tensor));
  // A lazily negated or conjugated tensor's memory has the wrong signs.
  if (dtype.element_type == TT_UNKNOWN || is_neg_.IsTrue(tensor) ||
      (IsComplex(dtype.element_type) && is_conj_.IsTrue(tensor))) {
    return false;
  }
  ReadLayout(tensor, exchangeable, facts);
  tt_tensor& view = facts.view;
  view.element_type = dtype.element_type;
  facts.labels.dtype_name = dtype.name;
  if (view.rank > TT_MAX_RANK) return false;
  if (std::find(view.shape, view.shape + view.rank, 0) != view.shape + view.rank) return true;
  if (!HasItsMemory(tensor, view)) return false;
  if (exchangeable) direct_.Learn(tensor, facts);
  return true;
}

void TorchTensorReader::ReadLayout(PyObject* tensor, bool exchangeable, TensorFacts& facts) const {
  tt_tensor& view = facts.view;
  view = {};
  view.shape = facts.shape.data();
  view.strides = facts.strides.data();
  if (exchangeable && exchange_ != nullptr) {
    DLTensor exchanged;
    if (exchange_->dltensor_from_py_object_no_sync(tensor, &exchanged) != 0) throw PythonError();
    view.data = static_cast<const std::byte*>(exchanged.data) + exchanged.byte_offset;
    view.rank = exchanged.ndim;
    for (int axis = 0; axis < view.rank && axis < TT_MAX_RANK; ++axis) {
      facts.shape[axis] = exchanged.shape[axis];
      facts.strides[axis] = exchanged.strides[axis];
    }
    return;
  }
  view.data = PyLong_AsVoidPtr(data_ptr_(tensor));
  view.rank = ReadIntegers(shape_(tensor), facts.shape);
  ReadIntegers(stride_(tensor), facts.strides);
}

// Zero and meta tensors have a size but no memory.
bool TorchTensorReader::HasItsMemory(PyObject* tensor, const tt_tensor& view) const {
  const auto size = static_cast<std::int64_t>(tt_element_size(view.element_type));
  const std::int64_t offset = ToInteger(storage_offset_(tensor));
  const auto address = reinterpret_cast<std::intptr_t>(view.data);
  return address != 0 && address != offset * size &&
         FitsStorage(view, offset, ToInteger(storage_bytes_(untyped_storage_(tensor))));
}

}  // namespace tensortap
