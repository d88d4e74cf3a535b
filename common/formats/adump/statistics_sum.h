// Joins the statistics of a tensor's parts into those of the whole.
#ifndef TENSORTAP_COMMON_FORMATS_ADUMP_STATISTICS_SUM_H_
#define TENSORTAP_COMMON_FORMATS_ADUMP_STATISTICS_SUM_H_

#include <cstdint>

#include "proto/abi/statistics.h"

namespace tensortap::adump {

class StatisticsSum {
 public:
  explicit StatisticsSum(ElementType type) : type_(type) {}

  // `part` was computed from `count` elements, with their origin in the whole.
  void Add(const Statistics& part, std::int64_t count);

  // At least one part must have been added.
  [[nodiscard]] Statistics Total() const;

 private:
  void WidenExtremes(const Statistics& part);

  ElementType type_;
  std::int64_t count_ = 0;
  Statistics total_ = {};
  // A long double is wide enough for the square of any double.
  long double sum_ = 0;
  long double squares_ = 0;
};

}  // namespace tensortap::adump

#endif  // TENSORTAP_COMMON_FORMATS_ADUMP_STATISTICS_SUM_H_
