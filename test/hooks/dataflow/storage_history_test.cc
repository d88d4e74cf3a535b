#include "hooks/native/dataflow/storage_history.h"

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstdint>
#include <random>
#include <set>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/dataflow/extent.h"
#include "hooks/native/dataflow/origin.h"

namespace tensortap {
namespace {

constexpr std::int64_t kElements = 120;
using Shape = std::array<std::int64_t, 3>;
constexpr Shape kShapes[] = {{4, 5, 6}, {6, 5, 4}, {2, 3, 20}, {1, 1, 120}, {15, 4, 2}};

struct View {
  Region region;
  std::set<std::int64_t> elements;
};

View ViewOf(std::int64_t offset, const Shape& shape, const Shape& strides) {
  static const std::array<float, 1 << 14> memory{};
  const tt_tensor tensor{.data = nullptr,
                         .element_type = TT_FLOAT32,
                         .rank = 3,
                         .shape = shape.data(),
                         .strides = strides.data(),
                         .origin = nullptr};
  View view{.region = Region::Of(&memory.at(offset), tensor, false), .elements = {}};
  for (std::int64_t index = 0; index < shape[0] * shape[1] * shape[2]; ++index) {
    view.elements.insert(offset + (index / shape[2] / shape[1] * strides[0]) +
                         (index / shape[2] % shape[1] * strides[1]) +
                         (index % shape[2] * strides[2]));
  }
  return view;
}

View Run(std::int64_t offset, std::int64_t count) {
  return ViewOf(offset, {1, 1, count}, {0, 0, 1});
}

// Returns a slice, with steps, of the storage in one of several shapes.
View RandomView(std::mt19937& random) {
  const auto below = [&](std::int64_t limit) {
    return static_cast<std::int64_t>(random() % limit);
  };
  Shape shape = kShapes[below(std::ssize(kShapes))];
  Shape strides = {shape[1] * shape[2], shape[2], 1};
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (below(3) == 0) continue;
    const std::int64_t first = below(shape[axis]);
    const std::int64_t step = 1 + below(2);
    offset += first * strides[axis];
    shape[axis] = 1 + below((shape[axis] - first + step - 1) / step);
    strides[axis] *= step;
  }
  if (below(2) == 0) {
    std::swap(shape[0], shape[2]);
    std::swap(strides[0], strides[2]);
  }
  return ViewOf(offset, shape, strides);
}

tt_producer Writer(std::uint32_t index) {
  return {.name = 1, .index = index, .result = 0, .is_backward = false};
}

TEST_CASE("Two extents share exactly the bytes that both views cover") {
  std::mt19937 random(1);  // NOLINT(*-msc*,*-random-generator-seed)
  for (int trial = 0; trial < 5000; ++trial) {
    const View a = RandomView(random);
    const View b = RandomView(random);
    const auto shared = std::ranges::count_if(
        a.elements, [&](std::int64_t each) { return b.elements.contains(each); });
    REQUIRE(a.region.extent.bytes() == 4 * std::ssize(a.elements));
    REQUIRE(a.region.extent.SharedBytes(b.region.extent) == 4 * shared);
  }
}

TEST_CASE("A view names only calls whose writes it shows, and always the latest of them") {
  std::mt19937 random(2);  // NOLINT(*-msc*,*-random-generator-seed)
  for (int trial = 0; trial < 300; ++trial) {
    StorageHistory history(0);
    const View whole = Run(0, kElements);
    history.Write(whole.region, Writer(0), Fill::kNone, 1);
    history.MarkUnwritten(whole.region, 1);
    std::vector<std::uint32_t> writers(kElements, 0);
    for (std::uint32_t call = 1; call < 10; ++call) {
      const View written = RandomView(random);
      history.Write(written.region, Writer(call), Fill::kAll, call + 1);
      for (const std::int64_t element : written.elements) writers[element] = call;

      const View read = RandomView(random);
      std::set<std::uint32_t> expected;
      for (const std::int64_t element : read.elements) expected.insert(writers[element]);
      Origin origin;
      history.Trace(read.region, origin);
      REQUIRE(origin.producers().front().index == *expected.rbegin());
      for (const tt_producer& each : origin.producers()) REQUIRE(expected.contains(each.index));
      if (history.unwritten() != nullptr && history.unwritten()->Overlaps(read.region.extent)) {
        REQUIRE(expected.contains(0));
      }
    }
  }
}

TEST_CASE("A buffer that is filled column by column is unwritten until the last column") {
  constexpr std::int64_t kColumns = 2100;
  StorageHistory history(0);
  const View whole = Run(0, 3 * kColumns);
  history.MarkUnwritten(whole.region, 1);
  for (std::int64_t column = 0; column < kColumns; ++column) {
    REQUIRE(history.unwritten() != nullptr);
    REQUIRE(history.unwritten()->Overlaps(whole.region.extent));
    const View written = ViewOf(column, {1, 1, 3}, {0, 0, kColumns});
    history.Write(written.region, Writer(0), Fill::kAll, column + 2);
    if (column == 100) REQUIRE_FALSE(history.unwritten()->Overlaps(written.region.extent));
  }
  CHECK(history.unwritten() == nullptr);
}

}  // namespace
}  // namespace tensortap
