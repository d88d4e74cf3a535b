#include "client/stats/row_major.h"

#include <catch2/catch_message.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "proto/abi/statistics.h"
#include "test/client/stats/test_tensor.h"

namespace tensortap::testing {
namespace {

bool IsRowMajorLayout(const Indices& shape, const Indices& strides) {
  return IsRowMajor(MakeTensor(ElementType::kFloat32, shape, strides).View());
}

TEST_CASE("Only strides that move an element decide whether a tensor is row-major") {
  CHECK(IsRowMajorLayout({}, {}));
  CHECK(IsRowMajorLayout({2, 3}, {3, 1}));
  CHECK(IsRowMajorLayout({2, 1, 3}, {3, 99, 1}));
  CHECK(IsRowMajorLayout({2, 0}, {1, 2}));
  CHECK_FALSE(IsRowMajorLayout({2, 3}, {1, 2}));
  CHECK_FALSE(IsRowMajorLayout({2, 3}, {4, 1}));
  CHECK_FALSE(IsRowMajorLayout({2, 3}, {0, 1}));
  CHECK_FALSE(IsRowMajorLayout({3}, {-1}));
}

TEST_CASE("Any range of any layout is copied in row-major order, and nothing more") {
  constexpr std::byte kUntouched{0xA5};
  constexpr std::size_t kMargin = 64;
  Random random(1);
  for (int round = 0; round < 60; ++round) {
    for (const ElementType type : AllTypes()) {
      TestTensor tensor = MakeWithRandomStrides(type, RandomShape(20000, random), true, random);
      for (std::byte& byte : tensor.storage) byte = static_cast<std::byte>(random());
      const std::int64_t total = tensor.View().ElementCount();
      const std::int64_t first = round % 2 == 0 ? 0 : Between(0, total, random);
      const std::int64_t count = round % 2 == 0 ? total : Between(0, total - first, random);
      std::vector<std::byte> expected(kMargin, kUntouched);
      std::int64_t number = 0;
      ForEachElement(tensor.View(), [&](const Indices&, const std::byte* element) {
        if (number >= first && number < first + count) {
          expected.insert(expected.end(), element, element + ElementSize(type));
        }
        ++number;
      });
      expected.resize(expected.size() + kMargin, kUntouched);
      std::vector<std::byte> copied(expected.size(), kUntouched);

      CopyRowMajor(tensor.View(), first, count, copied.data() + kMargin);

      CAPTURE(tensor.Describe(), first, count);
      REQUIRE((copied == expected));
    }
  }
}

TEST_CASE("A transposed float32 matrix of any small size is copied in row-major order") {
  for (std::int64_t rows = 1; rows <= 40; ++rows) {
    for (std::int64_t columns = 1; columns <= 20; ++columns) {
      std::vector<std::int32_t> expected(rows * columns);
      std::vector<std::int32_t> stored(expected.size());
      for (std::int32_t number = 0; number < rows * columns; ++number) {
        expected[number] = stored[(number % columns * rows) + (number / columns)] = number;
      }
      const std::int64_t shape[] = {rows, columns};
      const std::int64_t strides[] = {1, rows};
      std::vector<std::int32_t> copied(expected.size());

      CopyRowMajor({stored.data(), ElementType::kFloat32, 2, shape, strides}, 0, rows * columns,
                   copied.data());

      CAPTURE(rows, columns);
      REQUIRE(copied == expected);
    }
  }
}

}  // namespace
}  // namespace tensortap::testing
