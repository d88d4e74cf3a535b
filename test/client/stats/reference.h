// Computes the statistics as docs/reference/statistics.md defines them, one element at a time, in
// long double. This reference shares no code with the kernels.
#pragma once

#include <cstdint>

#include "client/stats/statistics.h"
#include "test/client/stats/test_tensor.h"

namespace tensortap::testing {

int ReferenceSign(int axis_from_last, std::int64_t index);

// Fails the running test unless every runnable instruction set agrees with the reference, both for
// an ordinary tensor and for a weight.
void RequireMatchesReference(const TestTensor& tensor);
// Makes the same check of statistics that were computed elsewhere.
void RequireMatchesReference(const TestTensor& tensor, const Statistics& actual);
void RequireMatchesReference(const TestTensor& tensor, const Statistics& actual,
                             const WeightStatistics& as_weight);

}  // namespace tensortap::testing
