// Formats the verdict on a checkpoint's weights. docs/guides/weights.md lists the JSON's keys.
#pragma once

#include <string>

#include "tools/analysis/weights/weight_comparison.h"

namespace tensortap {

std::string TextReport(const analysis::WeightComparison& comparison);
std::string JsonReport(const analysis::WeightComparison& comparison);

}  // namespace tensortap
