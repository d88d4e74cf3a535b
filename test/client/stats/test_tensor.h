// Provides tensors that own their memory, and seeded generators of layouts and values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "client/stats/instruction_set.h"
#include "client/stats/tensor_view.h"
#include "proto/abi/statistics.h"

namespace tensortap::testing {

using Indices = std::vector<std::int64_t>;
using Random = std::mt19937_64;

struct TestTensor {
  ElementType type = ElementType::kUnknown;
  Indices shape;
  Indices strides;
  Indices origin;  // The origin may be empty.
  // The storage ends with the last element, so that ASan sees an overrun.
  std::vector<std::byte> storage;
  std::int64_t offset = 0;  // Element 0 lies at this byte offset.

  [[nodiscard]] TensorView View() const;
  [[nodiscard]] std::string Describe() const;
};

// `misalignment` is in bytes. The storage is filled with ones, a NaN in most floating-point types.
TestTensor MakeTensor(ElementType type, const Indices& shape, const Indices& strides,
                      int misalignment = 0);
TestTensor MakeContiguous(ElementType type, const Indices& shape);
TestTensor MakeFloats(const Indices& shape, const std::vector<float>& values);

// The tensor may be permuted, sliced, reversed, expanded or misaligned, in any mixture.
TestTensor MakeWithRandomStrides(ElementType type, const Indices& shape, bool allow_expanded,
                                 Random& random);
Indices RandomShape(std::int64_t max_elements, Random& random);

// Calls `visit` with each element's indices and address, in row-major order.
void ForEachElement(const TensorView& tensor,
                    const std::function<void(const Indices&, const std::byte*)>& visit);

// Stores `next()` in each element in row-major order (twice for a complex or packed one), cut to
// fit.
void Fill(TestTensor& tensor, const std::function<long double()>& next);
// Draws from one of several families: ordinary, sparse, tiny, huge, masked, any bit pattern...
void FillRandomly(TestTensor& tensor, Random& random);

std::int64_t Between(std::int64_t low, std::int64_t high, Random& random);
std::vector<ElementType> AllTypes();
std::vector<InstructionSet> RunnableInstructionSets();

}  // namespace tensortap::testing
