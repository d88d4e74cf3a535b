// One tensor that the monitor measured in a step.
//
// It comes as a row with "kind" (of file), "name", "suffix" (of its tag), "chunk", "tensor", and
// maybe "micro_step", "small" (booleans: whether each element is under eps) and "merges".
#ifndef TENSORTAP_DAEMON_CHECKS_MONITOR_ROW_H_
#define TENSORTAP_DAEMON_CHECKS_MONITOR_ROW_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "daemon/checks/check_row.h"

namespace tensortap {

struct MonitorRow {
  MonitorRow(const CheckRow& row, std::int32_t rank, std::int64_t order);

  // For another call of the same collective.
  void Merge(const MonitorRow& other);

  // NaN for an op that gives no number.
  [[nodiscard]] double Value(std::string_view op) const;
  [[nodiscard]] bool has_value(std::string_view op) const;
  // 0 for forward, 1 for backward and 2 for the optimizer.
  [[nodiscard]] int phase() const;

  std::string kind;
  std::string name;
  std::string tag;
  std::int64_t chunk;
  std::optional<std::int64_t> micro_step;
  std::int64_t call_id;
  Measured tensor;
  double zeros;
  double calls = 1;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_CHECKS_MONITOR_ROW_H_
