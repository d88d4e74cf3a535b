#include "test/client/stats/test_tensor.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "client/stats/instruction_set.h"
#include "client/stats/tensor_view.h"
#include "proto/abi/statistics.h"
#include "test/client/stats/element_codec.h"

namespace tensortap::testing {
namespace {

bool OneIn(std::int64_t chances, Random& random) { return Between(1, chances, random) == 1; }

std::string Join(const Indices& values) {
  std::string text = "[";
  for (const std::int64_t value : values) text += std::to_string(value) + ",";
  return text + "]";
}

std::function<long double()> RandomFamily(ElementType type, Random& random) {
  const auto unit = [&random] { return std::uniform_real_distribution<double>(-1, 1)(random); };
  const long double largest = LargestFinite(type);
  const long double smallest = SmallestPositive(type);
  const long double ordinary = IsFloating(type) ? 3 : 100;
  const auto any_scale = [=, &random] {
    return std::ldexp(1.0L,
                      static_cast<int>(Between(std::ilogb(smallest), std::ilogb(largest), random)));
  };
  const std::array<long double, 8> specials = {
      -HUGE_VALL, HUGE_VALL, std::numeric_limits<long double>::quiet_NaN(), 0, -0.0L, -largest - 1,
      largest,    smallest};
  const long double special = specials[random() % specials.size()];
  switch (Between(0, 9, random)) {
    case 0:
      return [=] { return largest * unit(); };
    case 1:
      return [=] { return 50 * smallest * unit(); };
    case 2:
      return [=] { return any_scale() * unit(); };
    case 3:  // Stretches share one scale, so that neighbouring blocks differ.
      return [=, &random, scale = any_scale()]() mutable {
        if (OneIn(3000, random)) scale = OneIn(2, random) ? any_scale() : Between(0, 1, random);
        return scale * unit();
      };
    case 4:
      return [=, &random] { return OneIn(2, random) ? special : ordinary * unit(); };
    case 5:
      return [=, &random] { return OneIn(2000, random) ? special : ordinary * unit(); };
    case 6:
      return [=, &random] { return specials[random() % specials.size()]; };
    case 7:  // All values have one sign, so that padding with zeros would show.
      return [=, sign = OneIn(2, random) ? 1 : -1] { return sign * ordinary * (2 + unit()); };
    default:
      return [=] { return ordinary * unit(); };
  }
}

}  // namespace

TensorView TestTensor::View() const {
  return {.data = storage.data() + offset,
          .type = type,
          .rank = static_cast<int>(shape.size()),
          .shape = shape.data(),
          .strides = strides.data(),
          .origin = origin.empty() ? nullptr : origin.data()};
}

std::string TestTensor::Describe() const {
  return "type " + std::to_string(static_cast<int>(type)) + " shape " + Join(shape) + " strides " +
         Join(strides) + " origin " + Join(origin) + " offset " + std::to_string(offset);
}

TestTensor MakeTensor(ElementType type, const Indices& shape, const Indices& strides,
                      int misalignment) {
  std::int64_t before = 0;
  std::int64_t after = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t span = std::max<std::int64_t>(shape[axis] - 1, 0) * strides[axis];
    (span < 0 ? before : after) += std::abs(span);
  }
  const auto size = static_cast<std::int64_t>(ElementSize(type));
  return {.type = type,
          .shape = shape,
          .strides = strides,
          .origin = {},
          .storage = std::vector(((before + after) * size) + misalignment, std::byte{0xFF}),
          .offset = (before * size) + misalignment};
}

TestTensor MakeContiguous(ElementType type, const Indices& shape) {
  Indices strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), std::int64_t{1},
                      std::multiplies());
  return MakeTensor(type, shape, strides);
}

TestTensor MakeFloats(const Indices& shape, const std::vector<float>& values) {
  TestTensor tensor = MakeContiguous(ElementType::kFloat32, shape);
  Fill(tensor, [&values, next = std::size_t{0}]() mutable { return values.at(next++); });
  return tensor;
}

TestTensor MakeWithRandomStrides(ElementType type, const Indices& shape, bool allow_expanded,
                                 Random& random) {
  std::vector<std::size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (OneIn(2, random)) std::ranges::shuffle(order, random);
  const bool dense = OneIn(2, random);
  Indices strides(shape.size());
  std::int64_t stride = 1;
  for (const std::size_t axis : order) {
    if (!dense && allow_expanded && OneIn(6, random)) continue;
    if (!dense && shape[axis] > 1 && OneIn(4, random)) stride += Between(1, 5, random);
    strides[axis] = !dense && OneIn(6, random) ? -stride : stride;
    stride *= shape[axis];
  }
  return MakeTensor(type, shape, strides,
                    OneIn(8, random) ? static_cast<int>(Between(1, 7, random)) : 0);
}

Indices RandomShape(std::int64_t max_elements, Random& random) {
  constexpr std::array<std::int64_t, 6> kLimits = {3, 3, 9, 40, 300, 40000};
  const std::int64_t rank = OneIn(20, random) ? kMaxTensorRank : Between(0, 5, random);
  Indices shape;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const std::int64_t limit = std::min(max_elements, kLimits[random() % kLimits.size()]);
    shape.push_back(Between(1, limit, random));
    max_elements /= shape.back();
  }
  std::ranges::shuffle(shape, random);
  return shape;
}

void ForEachElement(const TensorView& tensor,
                    const std::function<void(const Indices&, const std::byte*)>& visit) {
  const auto size = static_cast<std::int64_t>(ElementSize(tensor.type));
  Indices indices(tensor.rank);
  std::int64_t offset = 0;
  for (std::int64_t left = tensor.ElementCount(); left > 0; --left) {
    visit(indices, static_cast<const std::byte*>(tensor.data) + (offset * size));
    for (int axis = tensor.rank - 1; axis >= 0; --axis) {
      offset += tensor.strides[axis];
      if (++indices[axis] < tensor.shape[axis]) break;
      offset -= tensor.shape[axis] * tensor.strides[axis];
      indices[axis] = 0;
    }
  }
}

void Fill(TestTensor& tensor, const std::function<long double()>& next) {
  const ElementType part = PartType(tensor.type);
  ForEachElement(tensor.View(), [&](const Indices&, const std::byte* element) {
    std::byte* place = &tensor.storage[element - tensor.storage.data()];
    Encode(part, next(), place);
    if (IsComplex(tensor.type)) Encode(part, next(), place + ElementSize(part));
    if (tensor.type == ElementType::kFloat4E2M1X2) {
      std::byte second{};
      Encode(part, next(), &second);
      *place |= second << 4;
    }
  });
}

void FillRandomly(TestTensor& tensor, Random& random) {
  if (OneIn(10, random)) {
    for (std::byte& byte : tensor.storage) byte = static_cast<std::byte>(random());
  } else {
    Fill(tensor, RandomFamily(PartType(tensor.type), random));
  }
}

std::int64_t Between(std::int64_t low, std::int64_t high, Random& random) {
  return std::uniform_int_distribution<std::int64_t>(low, high)(random);
}

std::vector<ElementType> AllTypes() {
  std::vector<ElementType> types;
  for (int number = 1; number <= static_cast<int>(kLastElementType); ++number) {
    types.push_back(static_cast<ElementType>(number));
  }
  return types;
}

std::vector<InstructionSet> RunnableInstructionSets() {
  std::vector<InstructionSet> sets;
  for (int number = 0; number <= static_cast<int>(BestInstructionSet()); ++number) {
    sets.push_back(static_cast<InstructionSet>(number));
  }
  return sets;
}

}  // namespace tensortap::testing
