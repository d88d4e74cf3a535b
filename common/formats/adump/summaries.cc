#include "common/formats/adump/summaries.h"

#include <openssl/evp.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "client/stats/checksum.h"
#include "client/stats/statistics.h"
#include "common/base/file_io.h"
#include "common/formats/adump/element_reader.h"

namespace tensortap::adump {
namespace {

bool IsReal(ElementType type) {
  return type != ElementType::kBool && !IsSignedInteger(type) && !IsUnsignedInteger(type);
}

void WidenExtremes(ElementType type, const Statistics& part, Statistics& total) {
  const auto widen = [&](auto member) {
    total.max.*member = std::max(total.max.*member, part.max.*member);
    total.min.*member = std::min(total.min.*member, part.min.*member);
  };
  if (IsReal(type)) return widen(&Extreme::real);
  if (IsSignedInteger(type)) return widen(&Extreme::signed_integer);
  widen(&Extreme::unsigned_integer);
}

template <typename Real>
absl::StatusOr<InfinityCounts> CountInfinitiesAs(ElementReader reader) {
  InfinityCounts counts;
  absl::Status status = reader.ForEachBlock([&](std::string_view block) {
    for (std::size_t at = 0; at < block.size(); at += sizeof(Real)) {
      const auto value = LoadAt<Real>(block.data() + at);
      if (std::isinf(value)) ++(value < 0 ? counts.negative : counts.positive);
    }
    return absl::OkStatus();
  });
  if (!status.ok()) return status;
  return counts;
}

}  // namespace

absl::StatusOr<Statistics> TensorStatistics(const Source& source, const Tensor& tensor) {
  Statistics total = {};
  std::int64_t count = 0;
  // A long double is wide enough for the square of any double.
  long double sum = 0;
  long double squares = 0;
  const auto add = [&](const TensorView& patch) {
    const Statistics part = ComputeStatistics(patch);
    if (count == 0) {
      total.max = part.max;
      total.min = part.min;
    } else {
      WidenExtremes(tensor.type, part, total);
    }
    count += patch.ElementCount();
    sum += static_cast<long double>(part.mean) * patch.ElementCount();
    squares += static_cast<long double>(part.norm) * part.norm;
    total.nan_count += part.nan_count;
    total.inf_count += part.inf_count;
    total.zero_count += part.zero_count;
    for (int i = 0; i < kSketchBuckets; ++i) total.sketch[i] += part.sketch[i];
  };
  absl::Status status = ElementReader(source, tensor, tensor.type).ForEachPatch(add);
  if (!status.ok()) return status;

  total.mean = static_cast<double>(sum / count);
  total.norm = static_cast<double>(std::sqrt(squares));
  if (total.nan_count > 0) {
    total.max.real = total.min.real = total.mean = total.norm =
        std::numeric_limits<double>::quiet_NaN();
  } else if (IsReal(tensor.type) && total.inf_count == 0) {
    // Rounding must not carry the mean past the extremes.
    total.mean = std::clamp(total.mean, total.min.real, total.max.real);
  }
  return total;
}

absl::StatusOr<InfinityCounts> CountInfinities(const Source& source, const Tensor& tensor) {
  using enum ElementType;
  const ElementType type = tensor.type;
  if (type == kFloat64) return CountInfinitiesAs<double>(ElementReader(source, tensor, kFloat64));
  if (type == kFloat32 || type == kFloat16 || type == kBfloat16 || type == kFloat8E5M2) {
    return CountInfinitiesAs<float>(ElementReader(source, tensor, kFloat32));
  }
  if (!IsComplex(type)) return InfinityCounts{};
  const absl::StatusOr<Statistics> statistics = TensorStatistics(source, tensor);
  if (!statistics.ok()) return statistics.status();
  return InfinityCounts{.positive = statistics->inf_count};
}

absl::StatusOr<std::uint32_t> TensorChecksum(const Source& source, const Tensor& tensor) {
  const bool widens = tensor.type == ElementType::kBfloat16;
  ElementReader reader(source, tensor, widens ? ElementType::kFloat32 : tensor.type);
  std::uint32_t crc = 0;
  absl::Status status = reader.ForEachBlock([&](std::string_view block) {
    crc = ExtendCrc32(crc, block.data(), block.size());
    return absl::OkStatus();
  });
  if (!status.ok()) return status;
  return crc;
}

absl::StatusOr<std::string> TensorMd5(const Source& source, const Tensor& tensor) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> md5(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (md5 == nullptr || EVP_DigestInit_ex(md5.get(), EVP_md5(), nullptr) != 1) {
    return absl::FailedPreconditionError(
        "OpenSSL refuses to compute an MD5, as it does in FIPS mode. Ask for statistics instead");
  }
  const auto add = [&](std::string_view block) {
    EVP_DigestUpdate(md5.get(), block.data(), block.size());
    return absl::OkStatus();
  };
  absl::Status status = tensor.has_values()
                            ? ElementReader(source, tensor, tensor.type).ForEachBlock(add)
                            : source.ReadInBlocks(tensor.offset, tensor.size, add);
  if (!status.ok()) return status;
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned length = 0;
  EVP_DigestFinal_ex(md5.get(), digest, &length);
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest), length});
}

}  // namespace tensortap::adump
