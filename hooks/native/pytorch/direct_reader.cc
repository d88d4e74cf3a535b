#include "hooks/native/pytorch/direct_reader.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "hooks/native/pytorch/torch_library.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxKinds = 64;
// No release of torch has objects smaller than these sizes, so the search stays inside them.
constexpr std::size_t kObjectWords = (sizeof(PyObject) / sizeof(void*)) + 2;
constexpr std::size_t kImplementationWords = 24;

std::uint64_t WordAt(const void* object, std::size_t place) {
  std::uint64_t word = 0;
  std::memcpy(&word, static_cast<const std::uint64_t*>(object) + place, sizeof word);
  return word;
}

std::optional<std::size_t> PlaceOf(std::uint64_t word, const void* object, std::size_t words) {
  for (std::size_t place = 0; place < words; ++place) {
    if (WordAt(object, place) == word) return place;
  }
  return std::nullopt;
}

const void* ImplementationAt(const void* handle) {
  return *static_cast<const void* const*>(handle);
}

bool AreSame(const tt_tensor& a, const tt_tensor& b) {
  return a.data == b.data && a.rank == b.rank && std::equal(a.shape, a.shape + a.rank, b.shape);
}

}  // namespace

DirectReader::DirectReader(PyObject* callbacks)
    : identify_(Attribute(callbacks, "identify_tensor")) {
  can_learn_ = !identify_.is_none() && FindInTorch("aoti_torch_get_dtype", get_dtype_) &&
               FindInTorch("aoti_torch_get_dim", get_rank_) &&
               FindInTorch("aoti_torch_get_sizes", get_sizes_) &&
               FindInTorch("aoti_torch_get_strides", get_strides_) &&
               FindInTorch("aoti_torch_get_storage_offset", get_storage_offset_) &&
               FindInTorch("aoti_torch_get_storage_size", get_storage_bytes_) &&
               FindInTorch("aoti_torch_get_data_ptr", get_data_);
}

bool DirectReader::Read(PyObject* tensor, TensorFacts& facts) const {
  if (kinds_.empty()) return false;
  const void* const handle = HandleOf(tensor);
  const std::uint64_t keys = WordAt(ImplementationAt(handle), keys_place_);
  std::int32_t scalar_type = -1;
  const auto kind = std::ranges::find_if(kinds_, [&](const Kind& each) {
    if (each.keys != keys) return false;
    if (scalar_type < 0) get_dtype_(handle, &scalar_type);
    return each.scalar_type == scalar_type;
  });
  std::int64_t rank = 0;
  std::int64_t* sizes = nullptr;
  std::int64_t* strides = nullptr;
  std::int64_t offset = 0;
  std::int64_t storage_bytes = 0;
  if (kind == kinds_.end() || get_rank_(handle, &rank) != 0 || rank > TT_MAX_RANK ||
      get_sizes_(handle, &sizes) != 0 || get_strides_(handle, &strides) != 0 ||
      get_storage_offset_(handle, &offset) != 0 ||
      get_storage_bytes_(handle, &storage_bytes) != 0) {
    return false;
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (sizes[axis] == 0) return false;
    facts.shape[axis] = sizes[axis];
    facts.strides[axis] = strides[axis];
  }
  tt_tensor& view = facts.view;
  view = {};
  view.element_type = kind->element_type;
  view.rank = static_cast<std::int32_t>(rank);
  view.shape = facts.shape.data();
  view.strides = facts.strides.data();
  void* data = nullptr;
  if (!FitsStorage(view, offset, storage_bytes) || get_data_(handle, &data) != 0) return false;
  view.data = data;
  facts.labels.dtype_name = kind->dtype_name;
  const auto size = static_cast<std::int64_t>(tt_element_size(view.element_type));
  // A lower address means that the storage has no memory.
  return reinterpret_cast<std::intptr_t>(data) > offset * size;
}

void DirectReader::Learn(PyObject* tensor, const TensorFacts& facts) {
  if (!can_learn_) return;
  can_learn_ = false;  // If any check below fails, learning stays off for good.
  Kind kind{.keys = 0,
            .scalar_type = 0,
            .element_type = facts.view.element_type,
            .dtype_name = facts.labels.dtype_name};
  if (Locate(tensor, kind.keys) && get_dtype_(HandleOf(tensor), &kind.scalar_type) == 0) {
    kinds_.push_back(kind);
    TensorFacts direct;
    if (Read(tensor, direct) && AreSame(direct.view, facts.view)) {
      can_learn_ = kinds_.size() < kMaxKinds;
      return;
    }
  }
  kinds_.clear();
}

const void* DirectReader::HandleOf(PyObject* tensor) const {
  return reinterpret_cast<const std::uint64_t*>(tensor) + handle_place_;
}

bool DirectReader::Locate(PyObject* tensor, std::uint64_t& keys) {
  const PyRef identity = Call(identify_, tensor);
  const std::uint64_t address = PyLong_AsUnsignedLongLongMask(ItemsOf(identity)[0]);
  keys = PyLong_AsUnsignedLongLongMask(ItemsOf(identity)[1]);
  const std::optional<std::size_t> handle_place = PlaceOf(address, tensor, kObjectWords);
  if (!handle_place || (!kinds_.empty() && *handle_place != handle_place_)) return false;
  handle_place_ = *handle_place;
  const std::optional<std::size_t> keys_place =
      PlaceOf(keys, ImplementationAt(HandleOf(tensor)), kImplementationWords);
  if (!keys_place || (!kinds_.empty() && *keys_place != keys_place_)) return false;
  keys_place_ = *keys_place;
  return true;
}

}  // namespace tensortap
