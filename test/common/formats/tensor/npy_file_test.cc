#include "common/formats/tensor/npy_file.h"

#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>

namespace tensortap {
namespace {

TEST_CASE("bfloat16 is widened to the same floats wherever its chunks are cut") {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const std::int64_t shape[] = {static_cast<std::int64_t>(1 + (random() % 40))};
    std::string narrow;
    std::string expected;
    for (std::int64_t index = 0; index < shape[0]; ++index) {
      const std::string element = {static_cast<char>(random()), static_cast<char>(random())};
      narrow += element;
      expected += std::string(2, '\0') + element;
    }
    NpyFile file = NpyFile::For(ElementType::kBfloat16, shape).value();
    REQUIRE(file.element_bytes() == narrow.size());
    std::string wide;
    for (std::string_view rest = narrow; !rest.empty();) {
      const std::string_view first = rest.substr(0, random() % 6);
      const std::string_view second = rest.substr(first.size(), random() % 6);
      rest.remove_prefix(first.size() + second.size());
      for (const std::string_view part : file.Encode({first, second})) wide += part;
    }
    REQUIRE(wide == expected);
    REQUIRE(file.prefix().find("'<f4'") != std::string::npos);
  }
}

TEST_CASE("No .npy file is made for an impossible shape") {
  const std::int64_t negative[] = {0, -1};
  const std::int64_t vast[] = {std::int64_t{1} << 40, std::int64_t{1} << 40};
  const std::int64_t empty[] = {std::int64_t{1} << 62, 0};
  CHECK(!NpyFile::For(ElementType::kFloat32, negative));
  CHECK(!NpyFile::For(ElementType::kFloat32, vast));
  CHECK(!NpyFile::For(ElementType::kUnknown, empty));
  CHECK(NpyFile::For(ElementType::kFloat32, empty).value().element_bytes() == 0);
}

}  // namespace
}  // namespace tensortap
