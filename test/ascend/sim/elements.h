// Elements as bits and as numbers.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "test/ascend/sim/op.h"

namespace aclsim {

int64_t ElementBits(const Tensor& tensor);

// Joins elements that are narrower than a byte, the first in the lowest bits. Single bits start at
// the highest, as msaccucmp reads them.
std::string Pack(const std::string& elements, int64_t bits);

// Nothing for a type that the simulated device can't compute with.
std::optional<std::vector<double>> ValuesOf(const Tensor& tensor);

// Rounds `values` to the tensor's type, FLOAT or FLOAT16.
void SetValues(Tensor& tensor, const std::vector<double>& values);

}  // namespace aclsim
