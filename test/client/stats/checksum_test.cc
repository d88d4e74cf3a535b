#include "client/stats/checksum.h"

#include <zlib.h>

#include <catch2/catch_message.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "client/stats/crc32.h"
#include "client/stats/statistics.h"
#include "proto/abi/statistics.h"
#include "test/client/stats/test_tensor.h"

namespace tensortap::testing {
namespace {

std::uint32_t ZlibCrc(std::uint32_t crc, const std::byte* bytes, std::size_t size) {
  return crc32_z(crc, reinterpret_cast<const Bytef*>(bytes), size);
}

void RequireMatchesZlib(TestTensor tensor, Random& random) {
  for (std::byte& byte : tensor.storage) byte = static_cast<std::byte>(random());
  std::vector<std::byte> bytes;
  std::uint32_t raw = 0;
  ForEachElement(tensor.View(), [&](const Indices&, const std::byte* element) {
    if (tensor.type == ElementType::kBfloat16) {
      bytes.resize(bytes.size() + 2);
      raw = ZlibCrc(raw, element, 2);
    }
    bytes.insert(bytes.end(), element, element + ElementSize(tensor.type));
  });
  INFO(tensor.Describe());
  REQUIRE(ComputeChecksum(tensor.View()) == ZlibCrc(0, bytes.data(), bytes.size()));
  REQUIRE(ComputeRawChecksum(tensor.View()) == raw);
}

TEST_CASE("The CRC has its standard check value, in one piece or two") {
  CHECK(ExtendCrc32(0, "123456789", 9) == 0xCBF43926);
  CHECK(ExtendCrc32(ExtendCrc32(0, "1234", 4), "56789", 5) == 0xCBF43926);
}

TEST_CASE("Every CRC method matches zlib at any length and alignment") {
  Random random(1);
  std::vector<std::byte> bytes(20000);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  for (int method = 0; method <= static_cast<int>(stats::BestCrcMethod()); ++method) {
    for (std::size_t size = 0; size < 19000; size += size < 600 ? 1 : 997) {
      const std::byte* start = bytes.data() + Between(0, 63, random);
      const auto crc = static_cast<std::uint32_t>(random());
      CAPTURE(method, size);
      REQUIRE(~stats::AdvanceCrc(static_cast<stats::CrcMethod>(method), ~crc, start, size) ==
              ZlibCrc(crc, start, size));
    }
  }
}

TEST_CASE("A tensor with no elements has the checksum 0") {
  CHECK(ComputeChecksum(MakeTensor(ElementType::kFloat32, {4, 0}, {1, 4}).View()) == 0);
}

TEST_CASE("The checksum is zlib's over the elements in row-major order") {
  Random random(2);
  for (int round = 0; round < 40; ++round) {
    for (const ElementType type : AllTypes()) {
      RequireMatchesZlib(MakeWithRandomStrides(type, RandomShape(30000, random), true, random),
                         random);
    }
  }
}

TEST_CASE("Transposes with long rows have zlib's checksum") {
  Random random(3);
  for (const ElementType type : AllTypes()) {
    const std::int64_t rows = Between(2, 100, random);
    const std::int64_t columns = Between(513, 1500, random);
    RequireMatchesZlib(MakeTensor(type, {2, rows, columns}, {rows * columns, 1, rows}), random);
  }
}

TEST_CASE("float32 tensors with channels last have zlib's checksum") {
  Random random(5);
  for (int round = 0; round < 150; ++round) {
    const std::int64_t channels = 4 * Between(1, 20, random);
    const std::int64_t places = round % 3 == 0 ? 9 : Between(20, 90, random);
    const std::int64_t batch = Between(1, 3, random) + (4096 / (channels * places));
    const std::int64_t pitch = channels + Between(0, 3, random);
    RequireMatchesZlib(MakeTensor(ElementType::kFloat32, {batch, channels, places},
                                  {pitch * places, 1, pitch}, round % 4),
                       random);
  }
}

TEST_CASE("Long bfloat16 tensors have the checksum of their float32 form") {
  Random random(4);
  for (std::int64_t count = 1000; count < 400000; count += Between(1, count / 2, random)) {
    RequireMatchesZlib(
        MakeTensor(ElementType::kBfloat16, {count}, {1}, static_cast<int>(count % 2)), random);
  }
}

}  // namespace
}  // namespace tensortap::testing
