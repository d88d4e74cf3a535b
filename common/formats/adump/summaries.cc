#include "common/formats/adump/summaries.h"

#include <openssl/evp.h>

#include <cmath>
#include <cstddef>
#include <cstring>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "client/stats/checksum.h"
#include "client/stats/statistics.h"
#include "common/formats/adump/element_reader.h"
#include "common/formats/adump/statistics_sum.h"

namespace tensortap::adump {
namespace {

template <typename Real>
absl::StatusOr<InfinityCounts> CountInfinitiesAs(ElementReader reader) {
  InfinityCounts counts;
  absl::Status status = reader.ForEachBlock([&](std::string_view block) {
    for (std::size_t at = 0; at < block.size(); at += sizeof(Real)) {
      Real value = 0;
      std::memcpy(&value, block.data() + at, sizeof(value));
      if (std::isinf(value)) ++(value < 0 ? counts.negative : counts.positive);
    }
    return absl::OkStatus();
  });
  if (!status.ok()) return status;
  return counts;
}

}  // namespace

absl::StatusOr<Statistics> TensorStatistics(const Source& source, const Tensor& tensor) {
  StatisticsSum sum(tensor.type);
  absl::Status status =
      ElementReader(source, tensor, tensor.type).ForEachPatch([&](const TensorView& patch) {
        sum.Add(ComputeStatistics(patch), patch.ElementCount());
      });
  if (!status.ok()) return status;
  return sum.Total();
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
