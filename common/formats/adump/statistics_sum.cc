#include "common/formats/adump/statistics_sum.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tensortap::adump {
namespace {

bool IsReal(ElementType type) {
  return type != ElementType::kBool && !IsSignedInteger(type) && !IsUnsignedInteger(type);
}

}  // namespace

void StatisticsSum::Add(const Statistics& part, std::int64_t count) {
  WidenExtremes(part);
  count_ += count;
  const long double mean = part.mean;
  const long double norm = part.norm;
  sum_ += mean * count;
  squares_ += norm * norm;
  total_.nan_count += part.nan_count;
  total_.inf_count += part.inf_count;
  total_.zero_count += part.zero_count;
  for (int bucket = 0; bucket < kSketchBuckets; ++bucket) {
    total_.sketch[bucket] += part.sketch[bucket];
  }
}

void StatisticsSum::WidenExtremes(const Statistics& part) {
  const auto widen = [&](auto member) {
    total_.max.*member = std::max(total_.max.*member, part.max.*member);
    total_.min.*member = std::min(total_.min.*member, part.min.*member);
  };
  if (count_ == 0) {
    total_.max = part.max;
    total_.min = part.min;
  } else if (IsReal(type_)) {
    widen(&Extreme::real);
  } else if (IsSignedInteger(type_)) {
    widen(&Extreme::signed_integer);
  } else {
    widen(&Extreme::unsigned_integer);
  }
}

Statistics StatisticsSum::Total() const {
  Statistics total = total_;
  total.mean = static_cast<double>(sum_ / count_);
  total.norm = static_cast<double>(std::sqrt(squares_));
  if (total.nan_count > 0) {
    total.max.real = total.min.real = total.mean = total.norm =
        std::numeric_limits<double>::quiet_NaN();
  } else if (IsReal(type_) && total.inf_count == 0) {
    // Rounding must not carry the mean past the extremes.
    total.mean = std::clamp(total.mean, total.min.real, total.max.real);
  }
  return total;
}

}  // namespace tensortap::adump
