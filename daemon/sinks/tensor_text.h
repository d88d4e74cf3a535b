// The statistics of a tensor as members of its description.
#ifndef TENSORTAP_DAEMON_SINKS_TENSOR_TEXT_H_
#define TENSORTAP_DAEMON_SINKS_TENSOR_TEXT_H_

#include <span>
#include <string>

#include "proto/records.h"
#include "proto/statistics.h"

namespace tensortap {

// Appends `"Max":...,"Min":...,"Mean":...,"Norm":...,` in msprobe's forms for that kind of tensor.
// `statistics` is null if there are none.
void AppendClassicStatistics(const TensorHead& head, const Statistics* statistics,
                             std::string& out);

// Appends `"nan":...,"inf":...,"zeros":...,"sketch":...,`.
void AppendExtraStatistics(const Statistics& statistics, std::string& out);

// Appends the string that docs/format.md defines, or null if a bucket has overflowed.
void AppendSketch(std::span<const double, kSketchBuckets> sketch, std::string& out);

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SINKS_TENSOR_TEXT_H_
