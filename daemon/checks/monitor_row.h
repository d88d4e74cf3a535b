// One tensor that the monitor measured in a step.
//
// The trainer's row has "kind" (which names the CSV file), "name", "suffix" (the end of the tag),
// "chunk" and "tensor". It may also have "micro_step", "merges", and "small", which is a tensor of
// booleans that says whether each element is below eps.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "daemon/checks/check_row.h"
#include "proto/config.pb.h"

namespace tensortap {

using MonitorOp = v1::MonitorSettings::Op;

struct MonitorRow {
  MonitorRow(const CheckRow& row, std::int32_t rank, std::int64_t order);

  // Adds in the statistics of another call of the same collective.
  void Merge(const MonitorRow& other);

  // Returns NaN if the op gives no number for this row.
  [[nodiscard]] double Value(MonitorOp op) const;
  [[nodiscard]] bool has_value(MonitorOp op) const;
  // Returns whether the tensor is a gradient, of an activation or of a parameter.
  [[nodiscard]] bool is_gradient() const;

  std::string kind;
  std::string name;
  std::string tag;
  std::int64_t chunk;
  std::optional<std::int64_t> micro_step;
  std::int64_t call_id;
  MeasuredTensor tensor;
  double zeros;
  double calls = 1;
};

}  // namespace tensortap
