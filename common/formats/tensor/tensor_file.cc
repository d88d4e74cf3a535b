#include "common/formats/tensor/tensor_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/stats/statistics.h"
#include "common/base/file_io.h"
#include "common/formats/tensor/narrow_floats.h"
#include "common/formats/tensor/npy_header.h"
#include "common/formats/tensor/torch_file.h"
#include "common/libc/unique_fd.h"

namespace tensortap {
namespace {

constexpr std::int64_t kMaxElements = std::int64_t{1} << 36;
// Strides of 0 let a file of a few bytes stand for more elements than could be read in an hour.
constexpr std::int64_t kMaxRepeatedElements = std::int64_t{1} << 28;

double NumberAt(const char* at, ElementType type) {
  switch (type) {
    using enum ElementType;
    case kInt8:
      return LoadAt<std::int8_t>(at);
    case kInt16:
      return LoadAt<std::int16_t>(at);
    case kInt32:
      return LoadAt<std::int32_t>(at);
    case kInt64:
      return static_cast<double>(LoadAt<std::int64_t>(at));
    case kUint16:
      return LoadAt<std::uint16_t>(at);
    case kUint32:
      return LoadAt<std::uint32_t>(at);
    case kUint64:
      return static_cast<double>(LoadAt<std::uint64_t>(at));
    case kFloat16:
    case kComplex32:
      return DecodeFloat16(LoadAt<std::uint16_t>(at));
    case kBfloat16:
      return std::bit_cast<float>(std::uint32_t{LoadAt<std::uint16_t>(at)} << 16);
    case kFloat32:
    case kComplex64:
      return LoadAt<float>(at);
    case kFloat64:
    case kComplex128:
      return LoadAt<double>(at);
    case kFloat8E4M3:
      return DecodeFloat8E4M3(LoadAt<std::uint8_t>(at));
    case kFloat8E5M2:
      return DecodeFloat8E5M2(LoadAt<std::uint8_t>(at));
    case kFloat8E4M3Fnuz:
      return DecodeFloat8E4M3Fnuz(LoadAt<std::uint8_t>(at));
    case kFloat8E5M2Fnuz:
      return DecodeFloat8E5M2Fnuz(LoadAt<std::uint8_t>(at));
    case kFloat8E8M0:
      return DecodeFloat8E8M0(LoadAt<std::uint8_t>(at));
    case kFloat4E2M1X2:
      return DecodeFloat4(LoadAt<std::uint8_t>(at));
    default:
      return LoadAt<std::uint8_t>(at);
  }
}

// Returns the layout of a .npy file, and narrows `bytes` to its elements.
std::optional<TensorLayout> ParseNpy(std::string_view& bytes) {
  absl::StatusOr<NpyHeader> header = ParseNpyHeader(bytes);
  if (!header.ok()) return std::nullopt;
  bytes.remove_prefix(header->header_bytes);
  return std::move(header->layout);
}

// Returns the number of elements, or nothing if any of them would lie outside the bytes.
std::optional<std::int64_t> CountElements(const TensorLayout& layout, std::size_t bytes) {
  if (layout.type == ElementType::kUnknown || layout.shape.size() != layout.strides.size() ||
      layout.shape.size() > kMaxTensorRank || layout.offset < 0) {
    return std::nullopt;
  }
  if (std::ranges::count(layout.shape, 0) > 0) return 0;
  double count = 1;
  auto last = static_cast<double>(layout.offset);
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] < 0 || layout.strides[axis] < 0 || layout.strides[axis] > kMaxElements)
      return std::nullopt;
    count *= static_cast<double>(layout.shape[axis]);
    last += static_cast<double>(layout.shape[axis] - 1) * static_cast<double>(layout.strides[axis]);
  }
  if (count > kMaxElements ||
      (last + 1) * static_cast<double>(ElementSize(layout.type)) > static_cast<double>(bytes))
    return std::nullopt;
  return static_cast<std::int64_t>(count);
}

}  // namespace

absl::StatusOr<TensorFile> TensorFile::Open(const std::string& path) {
  const auto failure = [&](std::string_view why) {
    return absl::DataLossError(absl::StrCat("Can't read ", path, ": ", why, "."));
  };
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat about = {};
  if (fd.get() < 0 || fstat(fd.get(), &about) != 0) return failure(std::strerror(errno));
  const auto size = static_cast<std::size_t>(about.st_size);
  void* const memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd.get(), 0);
  if (memory == MAP_FAILED) return failure(size == 0 ? "it is empty" : std::strerror(errno));
  TensorFile file;
  file.mapping_.reset(static_cast<const char*>(memory), [=](const char*) { munmap(memory, size); });
  std::string_view bytes(file.mapping_.get(), size);
  std::optional<TensorLayout> layout =
      bytes.starts_with(kNpyMagic) ? ParseNpy(bytes) : ParseTorchFile(bytes);
  const std::optional<std::int64_t> count =
      layout ? CountElements(*layout, bytes.size()) : std::nullopt;
  if (!count) return failure("it is truncated, or holds something other than one dense tensor");
  if (*count > std::max<std::int64_t>(kMaxRepeatedElements, std::ssize(bytes))) {
    return failure(
        absl::StrCat("it repeats its elements past the limit of ", kMaxRepeatedElements));
  }
  file.count_ = *count;
  file.first_ =
      bytes.data() +
      (*count == 0 ? 0 : layout->offset * static_cast<std::int64_t>(ElementSize(layout->type)));
  file.index_.resize(layout->shape.size());
  file.layout_ = *std::move(layout);
  return file;
}

std::size_t TensorFile::Read(std::span<double> out) {
  const std::size_t size = ElementSize(layout_.type);
  std::size_t filled = 0;
  for (; done_ < count_ && filled + 2 <= out.size(); ++done_) {
    const char* const at = first_ + position_ * static_cast<std::int64_t>(size);
    out[filled++] = NumberAt(at, layout_.type);
    if (IsComplex(layout_.type)) out[filled++] = NumberAt(at + size / 2, layout_.type);
    if (layout_.type == ElementType::kFloat4E2M1X2) {
      out[filled++] = DecodeFloat4(LoadAt<std::uint8_t>(at) >> 4);
    }
    for (std::size_t axis = index_.size(); axis-- > 0;) {
      position_ += layout_.strides[axis];
      if (++index_[axis] < layout_.shape[axis]) break;
      position_ -= std::exchange(index_[axis], 0) * layout_.strides[axis];
    }
  }
  return filled;
}

Statistics TensorFile::Describe() const {
  return ComputeStatistics({.data = first_,
                            .type = layout_.type,
                            .rank = static_cast<int>(layout_.shape.size()),
                            .shape = layout_.shape.data(),
                            .strides = layout_.strides.data()});
}

}  // namespace tensortap
