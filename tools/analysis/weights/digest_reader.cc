#include "tools/analysis/weights/digest_reader.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/stats/statistics.h"
#include "common/base/file_io.h"
#include "common/formats/tensor/narrow_floats.h"
#include "common/libc/unique_fd.h"

namespace tensortap::analysis {
namespace {

constexpr std::int64_t kBlockElements = std::int64_t{1} << 18;

class Rounder {
 public:
  explicit Rounder(ElementType type) : factor_(1.5 * 0x1p53 * EpsilonOf(type)) {
    using enum ElementType;
    if (type == kFloat16 || type == kFloat8E5M2) smallest_normal_ = 0x1p-14;
    if (type == kFloat8E5M2Fnuz) smallest_normal_ = 0x1p-15;
    if (type == kFloat8E4M3) smallest_normal_ = 0x1p-6;
    if (type == kFloat8E4M3Fnuz) smallest_normal_ = 0x1p-7;
    if (type == kFloat64) factor_ = 0;
  }

  // Adding a number whose last place is the type's last place makes the hardware round.
  double operator()(double value) const {
    constexpr std::uint64_t kExponentBits = std::uint64_t{0x7ff} << 52;
    const auto power = std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & kExponentBits);
    const double shift = std::max(power, smallest_normal_) * factor_;
    return std::isfinite(value) ? std::copysign((value + shift) - shift, value) : value;
  }

 private:
  double factor_;
  double smallest_normal_ = 0x1p-126;
};

double NumberOf(const Extreme& extreme, ElementType type) {
  if (IsSignedInteger(type)) return static_cast<double>(extreme.signed_integer);
  const bool is_real = IsFloatingPoint(type) || IsComplex(type);
  return is_real ? extreme.real : static_cast<double>(extreme.unsigned_integer);
}

// Sketches and checksums add up over the parts of a tensor.
void AddBlock(const TensorView& block, Digest& digest) {
  const auto [statistics, checksum] = ComputeWeightStatistics(block, BestInstructionSet());
  const double max = NumberOf(statistics.max, block.type);
  const double min = NumberOf(statistics.min, block.type);
  digest.max = digest.has_extremes ? std::max(digest.max, max) : max;
  digest.min = digest.has_extremes ? std::min(digest.min, min) : min;
  digest.has_extremes = true;
  digest.norm = std::hypot(digest.norm, statistics.norm);
  digest.is_finite &= statistics.nan_count + statistics.inf_count == 0;
  Sketch sketch = digest.sketch.value_or(Sketch());
  std::ranges::transform(sketch, statistics.sketch, sketch.begin(), std::plus());
  digest.sketch = sketch;
  digest.checksum = digest.checksum.value_or(0) + checksum;
}

// A dump's CRC covers bfloat16 elements as float32.
std::uint32_t ContinueCrc(std::uint32_t crc, ElementType type, std::string_view elements) {
  if (type != ElementType::kBfloat16) return Crc32(elements, crc);
  std::string widened(2 * elements.size(), '\0');
  WidenToFloat32(type, elements, widened.data());
  return Crc32(widened, crc);
}

// The value must already be rounded to the type.
std::uint16_t BitsOf(ElementType type, float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (type == ElementType::kBfloat16) return bits >> 16;
  // The factor moves the exponent to float16's bias, and subnormal numbers come out right too.
  const std::uint32_t magnitude = std::bit_cast<std::uint32_t>(std::abs(value) * 0x1p-112F) >> 13;
  return (bits >> 31 << 15) | std::min<std::uint32_t>(magnitude, 0x7c00);
}

// A Box is a part of a tensor whose elements are consecutive.
struct Box {
  // Makes the largest box of at most a block that begins with the element `first`.
  Box(const std::vector<std::int64_t>& whole, std::int64_t first)
      : shape(whole), strides(whole.size()), origin(whole.size()) {
    std::int64_t stride = 1;
    for (std::size_t axis = whole.size(); axis-- > 0; stride *= whole[axis]) {
      strides[axis] = stride;
      origin[axis] = first / stride % whole[axis];
      shape[axis] =
          std::clamp<std::int64_t>(kBlockElements / stride, 1, whole[axis] - origin[axis]);
    }
  }

  void Transpose() {
    for (std::vector<std::int64_t>* axes : {&shape, &strides, &origin})
      std::swap(axes->back(), (*axes)[axes->size() - 2]);
  }

  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  std::vector<std::int64_t> origin;
};

}  // namespace

double RoundTo(ElementType type, double value) {
  return IsFloatingPoint(type) ? Rounder(type)(value) : value;
}

std::int64_t ElementCountOf(std::span<const std::int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

Digest DigestReader::Read(const Weight& weight, const Conversion& conversion) {
  if (weight.type == ElementType::kUnknown) return {};
  const bool keeps_bits = conversion.stored_as == ElementType::kUnknown;
  const std::int64_t total = ElementCountOf(weight.shape);
  Digest digest{.sketch = Sketch(), .checksum = 0};
  for (std::int64_t first = 0; first < total && status_.ok();) {
    Box box(weight.shape, first);
    const std::int64_t count = ElementCountOf(box.shape);
    if (conversion.transposes) box.Transpose();
    const void* const data = keeps_bits ? ReadBlock(weight, first, count).data()
                                        : ReadConverted(weight, first, count, conversion);
    const ElementType type = keeps_bits ? weight.type : conversion.stored_as;
    if (conversion.adds_crc && !conversion.transposes)
      digest.crc = ContinueCrc(digest.crc.value_or(0), type,
                               {static_cast<const char*>(data), count * ElementSize(type)});
    AddBlock({.data = data,
              .type = type,
              .rank = static_cast<int>(box.shape.size()),
              .shape = box.shape.data(),
              .strides = box.strides.data(),
              .origin = box.origin.data()},
             digest);
    first += count;
  }
  return digest;
}

ElementDifference DigestReader::Subtract(const Weight& good, const Weight& bad) {
  const std::int64_t total = ElementCountOf(good.shape);
  const Rounder round(bad.type);
  std::vector<float> others;
  std::uint64_t unequal = 0;
  double squares = 0;
  for (std::int64_t first = 0; first < total && status_.ok(); first += kBlockElements) {
    const std::int64_t count = std::min(kBlockElements, total - first);
    ReadFloats(good, first, count, floats_);
    ReadFloats(bad, first, count, others);
    for (std::int64_t i = 0; i < count; ++i) {
      floats_[i] = static_cast<float>(round(floats_[i]));
      const double difference = static_cast<double>(floats_[i]) - others[i];
      unequal +=
          std::bit_cast<std::uint32_t>(floats_[i]) != std::bit_cast<std::uint32_t>(others[i]);
      squares += difference * difference;
    }
  }
  return {unequal, std::sqrt(squares)};
}

std::span<const char> DigestReader::ReadBlock(const Weight& weight, std::int64_t first,
                                              std::int64_t count) {
  bytes_.resize(count * ElementSize(weight.type));
  std::span<char> unread(bytes_);
  std::uint64_t skipped = first * ElementSize(weight.type);
  for (const FileExtent& extent : weight.extents) {
    const std::uint64_t inside = std::min(skipped, extent.bytes);
    const std::uint64_t length = std::min<std::uint64_t>(unread.size(), extent.bytes - inside);
    skipped -= inside;
    if (length == 0) continue;
    const UniqueFd fd(open(extent.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (const int error =
            fd.valid() ? ReadAt(fd.get(), extent.offset + inside, unread.first(length)) : errno) {
      status_.Update(absl::DataLossError(
          absl::StrCat("Can't read ", extent.path, ": ", std::strerror(error),
                       ". If it is still being written, compare again when it is complete.")));
    }
    unread = unread.subspan(length);
  }
  return bytes_;
}

void DigestReader::ReadFloats(const Weight& weight, std::int64_t first, std::int64_t count,
                              std::vector<float>& floats) {
  const std::span<const char> bytes = ReadBlock(weight, first, count);
  floats.resize(count);
  if (weight.type == ElementType::kFloat32) {
    std::memcpy(floats.data(), bytes.data(), bytes.size());
  } else if (weight.type == ElementType::kFloat64) {
    for (std::int64_t i = 0; i < count; ++i)
      floats[i] = static_cast<float>(LoadAt<double>(&bytes[i * sizeof(double)]));
  } else {
    WidenToFloat32(weight.type, {bytes.data(), bytes.size()},
                   reinterpret_cast<char*>(floats.data()));
  }
}

const void* DigestReader::ReadConverted(const Weight& weight, std::int64_t first,
                                        std::int64_t count, const Conversion& conversion) {
  ReadFloats(weight, first, count, floats_);
  for (const ElementType type : conversion.roundings) {
    const Rounder round(type);
    for (float& element : floats_) element = static_cast<float>(round(element));
  }
  if (conversion.stored_as == ElementType::kFloat32) return floats_.data();
  halves_.resize(count);
  std::ranges::transform(floats_, halves_.begin(),
                         [&](float element) { return BitsOf(conversion.stored_as, element); });
  return halves_.data();
}

}  // namespace tensortap::analysis
