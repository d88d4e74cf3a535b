#include "tools/analysis/dumps/tensor_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/stats/statistics.h"
#include "common/formats/adump/npy.h"
#include "common/libc/unique_fd.h"
#include "tools/analysis/dumps/torch_file.h"

namespace tensortap::analysis {
namespace {

constexpr std::int64_t kMaxElements = std::int64_t{1} << 36;
// Strides of 0 let a file of a few bytes stand for more elements than could be read in an hour.
constexpr std::int64_t kMaxRepeatedElements = std::int64_t{1} << 28;

template <typename Number>
Number Load(const char* at) {
  Number number;
  std::memcpy(&number, at, sizeof number);
  return number;
}

double FromHalf(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  const double special = fraction == 0 ? INFINITY : NAN;
  const double size = exponent == 31 ? special
                                     : std::ldexp(fraction + (exponent == 0 ? 0 : 1024),
                                                  std::max(exponent, 1) - 25);
  return (bits >> 15) != 0 ? -size : size;
}

double NumberAt(const char* at, ElementType type) {
  switch (type) {
    using enum ElementType;
    case kInt8:
      return Load<std::int8_t>(at);
    case kInt16:
      return Load<std::int16_t>(at);
    case kInt32:
      return Load<std::int32_t>(at);
    case kInt64:
      return static_cast<double>(Load<std::int64_t>(at));
    case kUint16:
      return Load<std::uint16_t>(at);
    case kUint32:
      return Load<std::uint32_t>(at);
    case kUint64:
      return static_cast<double>(Load<std::uint64_t>(at));
    case kFloat16:
    case kComplex32:
      return FromHalf(Load<std::uint16_t>(at));
    case kBfloat16:
      return std::bit_cast<float>(std::uint32_t{Load<std::uint16_t>(at)} << 16);
    case kFloat32:
    case kComplex64:
      return Load<float>(at);
    case kFloat64:
    case kComplex128:
      return Load<double>(at);
    case kFloat8E4M3:
    case kFloat8E5M2: {
      char wide[sizeof(double)];
      adump::WidenForNumpy(type, {at, 1}, wide);
      return NumberAt(wide, adump::NumpyType(type));
    }
    default:
      return Load<std::uint8_t>(at);
  }
}

std::string_view Between(std::string_view text, std::string_view key, char open, char close) {
  const std::size_t at = text.find(key);
  const std::size_t begin = at == std::string_view::npos ? at : text.find(open, at + key.size());
  if (begin == std::string_view::npos) return {};
  return text.substr(begin + 1, text.find(close, begin + 1) - begin - 1);
}

// Leaves only the elements in `bytes`.
std::optional<TensorLayout> ParseNpy(std::string_view& bytes) {
  if (bytes.size() < 12) return std::nullopt;
  const std::size_t length = bytes[6] == 1 ? 10 + std::size_t{Load<std::uint16_t>(&bytes[8])}
                                           : 12 + std::size_t{Load<std::uint32_t>(&bytes[8])};
  if (length > bytes.size()) return std::nullopt;
  const std::string_view header = bytes.substr(0, length);
  bytes.remove_prefix(length);
  const std::string_view code = Between(header, "'descr'", '\'', '\'');
  int size = 0;
  if (code.size() < 3 || code[0] == '>' || !absl::SimpleAtoi(code.substr(2), &size) || size > 16)
    return std::nullopt;
  const std::string_view kind = code[1] == 'f'   ? "float"
                                : code[1] == 'i' ? "int"
                                : code[1] == 'u' ? "uint"
                                : code[1] == 'c' ? "complex"
                                                 : "";
  TensorLayout layout;
  layout.type =
      ElementTypeNamed(code[1] == 'b' ? "bool" : absl::StrCat(kind, 8 * std::max(size, 0)));
  for (const std::string_view word :
       absl::StrSplit(Between(header, "'shape'", '(', ')'), ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(word, &layout.shape.emplace_back())) return std::nullopt;
  }
  const bool is_column_major = header.find("'fortran_order': True") != std::string_view::npos;
  layout.strides.resize(layout.shape.size());
  std::int64_t stride = 1;
  for (std::size_t i = 0; i < layout.shape.size(); ++i) {
    const std::size_t axis = is_column_major ? i : layout.shape.size() - 1 - i;
    layout.strides[axis] = stride;
    if (__builtin_mul_overflow(stride, layout.shape[axis], &stride)) return std::nullopt;
  }
  return layout;
}

// Nothing if any would lie outside the bytes.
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
      bytes.starts_with("\x93NUMPY") ? ParseNpy(bytes) : ParseTorchFile(bytes);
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

void SketchTensorFiles(Dump& dump) {
  for (Id slot = 0; !dump.files.empty() && slot < dump.slots.size(); ++slot) {
    if (dump.ValueAt(slot).has(Value::kHasCounts) || dump.FileAt(slot).empty()) continue;
    const absl::StatusOr<TensorFile> file = TensorFile::Open(dump.PathOfFileAt(slot));
    if (!file.ok() || file->is_empty() || file->shape() != dump.FormAt(slot).shape) continue;
    const Statistics statistics = file->Describe();
    Value value = dump.ValueAt(slot);
    if (value.has(Value::kHasMean)) value.mean = statistics.mean;
    if (value.has(Value::kHasNorm) && !file->shape().empty()) value.norm = statistics.norm;
    value.nans = static_cast<std::uint32_t>(std::min<std::uint64_t>(statistics.nan_count, kNone));
    value.infinities =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(statistics.inf_count, kNone));
    value.flags |= Value::kHasCounts;
    value.Pack(std::to_array(statistics.sketch));
    dump.slots[slot].value = dump.AddValue(value);
  }
}

}  // namespace tensortap::analysis
