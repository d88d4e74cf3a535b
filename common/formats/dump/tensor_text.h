// Writes the statistics of a tensor as members of its JSON object. json_text.h explains the Put
// functions.
#pragma once

#include <cstddef>
#include <span>

#include "common/formats/dump/dialect.h"
#include "proto/abi/records.h"
#include "proto/abi/statistics.h"

namespace tensortap {

// This is enough room for any one of the three Put functions below.
inline constexpr std::size_t kMaxStatisticsBytes = 256;

// Writes `"Max":...,"Min":...,"Mean":...,"Norm":...,` in msprobe's form for that kind of tensor.
// `statistics` is null if there are none.
char* PutClassicStatistics(const TensorHead& head, const Statistics* statistics, char* at,
                           Dialect dialect = {});

// A device that saturates raises a flag in place of making an infinity. A trainer reports that as
// a count of infinities beside finite extremes.
bool HasSaturated(const Statistics& statistics);

// Writes `"nan":...,"inf":...,"zeros":...,"sketch":...,`, with `"overflow":true` if the device has
// saturated.
char* PutExtraStatistics(const Statistics& statistics, char* at);

// Writes the string that docs/reference/format.md defines, or null if a bucket has overflowed.
char* PutSketch(std::span<const double, kSketchBuckets> sketch, char* at);

}  // namespace tensortap
