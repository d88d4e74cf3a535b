#include "common/formats/safetensors/safetensors.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/file_io.h"
#include "common/formats/json/json_document.h"
#include "common/libc/unique_fd.h"

namespace tensortap {
namespace {

constexpr std::uint64_t kLengthBytes = 8;

ElementType TypeNamed(std::string_view dtype) {
  using enum ElementType;
  static constexpr std::pair<std::string_view, ElementType> kTypes[] = {
      {"BOOL", kBool},
      {"U8", kUint8},
      {"I8", kInt8},
      {"U16", kUint16},
      {"I16", kInt16},
      {"U32", kUint32},
      {"I32", kInt32},
      {"U64", kUint64},
      {"I64", kInt64},
      {"F16", kFloat16},
      {"BF16", kBfloat16},
      {"F32", kFloat32},
      {"F64", kFloat64},
      {"C64", kComplex64},
      {"F8_E4M3", kFloat8E4M3},
      {"F8_E5M2", kFloat8E5M2},
      {"F8_E8M0", kFloat8E8M0},
      {"F8_E4M3FNUZ", kFloat8E4M3Fnuz},
      {"F8_E5M2FNUZ", kFloat8E5M2Fnuz}};
  const auto* const found =
      std::ranges::find(kTypes, dtype, &std::pair<std::string_view, ElementType>::first);
  return found == std::end(kTypes) ? kUnknown : found->second;
}

// Returns nothing unless the member is a list of whole numbers that are not negative.
std::optional<std::vector<std::int64_t>> CountsIn(const JsonValue& entry, std::string_view key) {
  const auto list = std::ranges::find(entry.items, key, &JsonValue::key);
  if (list == entry.items.end() || list->kind != JsonValue::Kind::kList) return std::nullopt;
  std::vector<std::int64_t> counts;
  for (const JsonValue& item : list->items) {
    if (!absl::SimpleAtoi(item.text, &counts.emplace_back()) || counts.back() < 0)
      return std::nullopt;
  }
  return counts;
}

std::optional<StoredTensor> ParseEntry(const JsonValue& entry) {
  const auto dtype = std::ranges::find(entry.items, "dtype", &JsonValue::key);
  const auto shape = CountsIn(entry, "shape");
  const auto ends = CountsIn(entry, "data_offsets");
  if (dtype == entry.items.end() || !shape || shape->size() > kMaxTensorRank || !ends ||
      ends->size() != 2 || ends->front() > ends->back())
    return std::nullopt;
  StoredTensor tensor{entry.key, TypeNamed(dtype->text), *shape,
                      static_cast<std::uint64_t>(ends->front()),
                      static_cast<std::uint64_t>(ends->back() - ends->front())};
  std::uint64_t bytes = ElementSize(tensor.type);
  for (const std::int64_t size : *shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  if (tensor.type != ElementType::kUnknown && bytes != tensor.bytes) return std::nullopt;
  return tensor;
}

}  // namespace

absl::StatusOr<std::vector<StoredTensor>> ListSafetensors(const std::string& path) {
  const auto failure = [&](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat("Can't read ", path, ": ", why...));
  };
  constexpr std::string_view kRemedy = " Save or download the file again.";
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat about = {};
  if (!fd.valid() || fstat(fd.get(), &about) != 0) return failure(std::strerror(errno), ".");
  const auto size = static_cast<std::uint64_t>(about.st_size);
  std::string header(kLengthBytes, '\0');
  if (ReadAt(fd.get(), 0, header) != 0)
    return failure("it is too short to be a safetensors file.", kRemedy);
  if (header == "version ")
    return failure("it is only a Git LFS pointer. Run `git lfs pull` to get the weights.");
  const auto length = LoadAt<std::uint64_t>(header.data());
  if (length > kMaxSafetensorsHeaderBytes)
    return failure("it is not a safetensors file, or its header is over 100 MB.", kRemedy);
  header.resize(std::min(length, size));
  if (length > size || ReadAt(fd.get(), kLengthBytes, header) != 0)
    return failure("it ends inside its header.", kRemedy);
  const absl::StatusOr<JsonValue> document = ParseJson(header);
  if (!document.ok() || document->kind != JsonValue::Kind::kObject)
    return failure("its header is not a JSON object.", kRemedy);

  std::vector<StoredTensor> tensors;
  for (const JsonValue& entry : document->items) {
    if (entry.key == "__metadata__") continue;
    std::optional<StoredTensor> tensor = ParseEntry(entry);
    if (!tensor) return failure("its entry ", QuoteJson(entry.key), " is damaged.", kRemedy);
    if (tensor->offset + tensor->bytes > size - kLengthBytes - length)
      return failure("it ends before the tensor ", QuoteJson(entry.key), " does.", kRemedy);
    tensor->offset += kLengthBytes + length;
    tensors.push_back(*std::move(tensor));
  }
  return tensors;
}

}  // namespace tensortap
