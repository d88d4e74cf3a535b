#include "common/formats/tensor/npy_file.h"

#include <algorithm>
#include <cstddef>

#include "common/formats/tensor/narrow_floats.h"
#include "common/formats/tensor/npy_header.h"

namespace tensortap {
namespace {

constexpr std::uint64_t kMaxElementBytes = std::uint64_t{1} << 60;

}  // namespace

std::optional<NpyFile> NpyFile::For(ElementType type, std::span<const std::int64_t> shape) {
  std::uint64_t bytes = ElementSize(type);
  if (bytes == 0 || std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    return std::nullopt;
  }
  if (std::ranges::count(shape, 0) != 0) bytes = 0;
  for (const std::int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes) || bytes > kMaxElementBytes)
      return std::nullopt;
  }
  NpyFile file;
  file.type_ = type;
  file.element_bytes_ = bytes;
  file.header_ = FormatNpyHeader(NumpyType(type), shape);
  return file;
}

std::array<std::string_view, 2> NpyFile::Encode(std::array<std::string_view, 2> parts) {
  const ElementType wide_type = NumpyType(type_);
  if (ElementSize(wide_type) == ElementSize(type_)) return parts;
  narrow_.append(parts[0]).append(parts[1]);
  const std::size_t count = narrow_.size() / ElementSize(type_);
  const std::size_t whole_bytes = count * ElementSize(type_);
  wide_.resize(count * ElementSize(wide_type));
  WidenToFloat32(type_, {narrow_.data(), whole_bytes}, wide_.data());
  narrow_.erase(0, whole_bytes);
  return {wide_, ""};
}

}  // namespace tensortap
